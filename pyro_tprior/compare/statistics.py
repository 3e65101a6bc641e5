"""Intervals and paired tests across seeds.

`overlap` is test rows over training rows when each seed splits the same data anew, and otherwise 0. Such
splits are not independent, and Nadeau and Bengio (2003) widen the variance by that ratio to allow for it.
"""

import math
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

LEVEL = 0.05


def standard_error(values: np.ndarray, overlap: float) -> float:
    return math.sqrt(values.var(ddof=1) * (1 / len(values) + overlap)) if len(values) > 1 else math.nan


def half_interval(values: np.ndarray, overlap: float) -> float:
    """Half the width of the mean's 95% interval."""
    return float(stats.t.ppf(1 - LEVEL / 2, len(values) - 1)) * standard_error(values, overlap)


def paired_p(differences: np.ndarray, overlap: float) -> float:
    """The two-sided paired t-test. One seed is no evidence, so it gives 1."""
    error = standard_error(differences, overlap)
    if math.isnan(error) or not differences.any():
        return 1.0
    return float(2 * stats.t.sf(abs(differences.mean()) / error, len(differences) - 1)) if error else 0.0


def holm(p_values: np.ndarray) -> np.ndarray:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def pairwise(by_seed: pd.DataFrame, direction: int, overlap: float) -> pd.DataFrame:
    """Every pair of columns, the better one first, with Holm's correction over all pairs."""
    ranked = (direction * by_seed.mean()).sort_values(ascending=False).index
    rows = []
    for better, worse in combinations(ranked, 2):
        differences = (by_seed[better] - by_seed[worse]).to_numpy()
        rows.append(
            (better, worse, differences.mean(), half_interval(differences, overlap), paired_p(differences, overlap))
        )
    table = pd.DataFrame(rows, columns=["better", "worse", "difference", "interval", "p"])
    return table.assign(p=holm(table.p.to_numpy(float)))


def verdict(pairs: pd.DataFrame) -> str:
    """Names a winner only if it beats every other."""
    if pairs.empty:
        return "nothing to compare"
    leader = pairs.better.iloc[0]
    own = pairs[pairs.better == leader]
    if (own.p < LEVEL).all():
        return f"the winner is {leader} (adjusted p ≤ {own.p.max():.2g} against each other)"
    return (
        f"no winner: {leader} leads, but the evidence does not set it apart from {', '.join(own.worse[own.p >= LEVEL])}"
    )
