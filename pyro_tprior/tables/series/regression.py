"""A robust regression that takes only the terms for which there is strong evidence."""

import numpy as np

_FALSE_ALARMS, _LENIENT_ALARMS = 5e-5, 0.01  # For each group of terms.
_MAX_ROUNDS, _ROWS_A_TERM, _T_WIDTH, _REACH = 16, 5, 8.0, 4.0


def select(
    terms: np.ndarray,
    groups: np.ndarray,
    target: np.ndarray,
    scale: np.ndarray,
    robust: bool,
    lenient: int = 0,
    rare: bool = False,
) -> np.ndarray:
    """The intercept and each term's weight. Groups of terms enter one at a time, by a score test.

    The test's variance is a sandwich, so heavy tails and a wrong `scale` raise no false alarms. A `robust` fit
    weights the rows as a t would. The first `lenient` groups do little harm if they are wrong, and need less.
    That test cannot show an effect on only a dozen rows, so `rare` adds a test that takes the errors to be alike.
    """
    from scipy.stats import chi2

    seen = ~np.isnan(target)
    terms, target = np.c_[np.ones(len(terms)), terms][seen] / scale[seen, None], target[seen] / scale[seen]
    sizes, groups = np.bincount(groups.astype(int)), np.append(-1, groups)
    limits = chi2.isf(np.where(np.arange(len(sizes)) < lenient, _LENIENT_ALARMS, _FALSE_ALARMS), sizes)
    taken, errors, lengths = groups < 0, target - np.median(target), np.linalg.norm(terms, axis=0) + 1e-300
    terms = terms / lengths
    for _ in range(_MAX_ROUNDS):
        for _ in range(2):
            typical = np.quantile(np.abs(errors), 0.7) or 1.0
            roots = (1 + robust * (errors / typical) ** 2 / _T_WIDTH) ** -0.5
            solver = np.linalg.pinv(chosen := terms[:, taken] * roots[:, None], 1e-3)
            errors = target - terms[:, taken] @ (fitted := solver @ (target * roots))
        weights = np.zeros(len(groups))
        weights[taken] = fitted
        others = (weighted := terms * roots[:, None]) - chosen @ (solver @ weighted)
        scores = others * (errors * roots)[:, None] * ((others**2).sum(0) > 1e-9 * (weighted**2).sum(0))
        evidence = np.bincount(groups[1:], (scores.sum(0) ** 2 / ((scores**2).sum(0) + 1e-300))[1:], len(sizes))
        if rare:
            held = (errors / typical).clip(-_REACH, _REACH)
            alike = ((held - held.mean()) @ others) ** 2 / (held.var() * (others**2).sum(0) + 1e-300) * scores.any(0)
            evidence = np.maximum(evidence, (sizes == 1) * np.bincount(groups[1:], alike[1:], len(sizes)) / 2)
        evidence *= _ROWS_A_TERM * (sizes + taken.sum()) <= len(target)
        if not (evidence > limits).any():
            break
        taken |= groups == (evidence / limits).argmax()
    return weights / lengths
