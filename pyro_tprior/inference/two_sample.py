"""How samples differ from real rows: whether a classifier can tell them, and whether they are copies."""

import numpy as np

_DETECTION_COLUMNS, DETECTION_ROWS = 200, 5000
_COPY_SAMPLES, _COPY_ROWS = 2000, 20_000


def detection(real: np.ndarray, samples: np.ndarray, levels: dict[int, int]) -> float:
    """The cross-validated ROC-AUC of a classifier that tells samples from real rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    real = real[np.random.default_rng(0).permutation(len(real))[:DETECTION_ROWS]]
    kept = np.flatnonzero((~np.isnan(real)).sum(0) >= 3)[:_DETECTION_COLUMNS]
    rows = np.concatenate([real, with_gaps_of(real, samples[: len(real)])])[:, kept]
    classifier = HistGradientBoostingClassifier(
        categorical_features=[levels.get(index, 255) < 254 for index in kept], early_stopping=False, random_state=0
    )
    folds, labels = StratifiedKFold(3, shuffle=True, random_state=0), np.arange(len(rows)) < len(real)
    return float(cross_val_score(classifier, rows, labels, cv=folds, scoring="roc_auc").mean())


def copying(samples: np.ndarray, training: np.ndarray, held_out: np.ndarray, levels: dict[int, int]) -> float:
    """The share of samples whose nearest row, by Gower's distance, is a training row, as if both sets were as large."""
    from scipy.spatial.distance import cdist

    training, held_out, categories = training[:_COPY_ROWS], held_out[:_COPY_ROWS], list(levels)
    real = np.concatenate([training, held_out])
    numbers = [index for index in range(real.shape[1]) if index not in levels]
    extent = np.fmax.reduce(real) - np.fmin.reduce(real)
    usual = np.ma.median(np.ma.masked_invalid(samples), 0).filled(0.0)
    real, samples = (np.where(np.isnan(rows), usual, rows) for rows in (real, samples))
    scale, share = np.where(extent > 0, extent, 1)[numbers], []
    count = max(200, min(_COPY_SAMPLES, _COPY_SAMPLES * 30 // real.shape[1]))
    for block in np.array_split(samples[:count], 20):
        distances = cdist(block[:, numbers] / scale, real[:, numbers] / scale, "cityblock")
        if categories:
            distances += len(categories) * cdist(block[:, categories], real[:, categories], "hamming")
        nearest = distances <= distances.min(1, keepdims=True) + 1e-12
        share.append(nearest[:, : len(training)].sum(1) / nearest.sum(1))
    mine = np.concatenate(share).mean()
    return float(mine * len(held_out) / (mine * len(held_out) + (1 - mine) * len(training)))


def with_gaps_of(real: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """The samples, with the real rows' gaps in the columns where they have none of their own."""
    gaps = np.isnan(real)[np.arange(len(samples)) % len(real)] & ~np.isnan(samples).any(0)
    return np.where(gaps, np.nan, samples)
