"""Rubin's rules, which join the analyses of several imputed tables into one."""

from typing import Any, NamedTuple

import numpy as np


class Pooled(NamedTuple):
    """What `pool` returns. Each part has the shape of one estimate, and its labels if it has any.

    Attributes:
        estimate: The mean of the estimates.
        variance: Its variance, within the tables and between them.
        df: The degrees of freedom of the t that intervals and tests should use.
        missing_information: The share of the information on the estimate that the gaps have cost.
    """

    estimate: Any
    variance: Any
    df: Any
    missing_information: Any

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The ends of a confidence interval."""
        from scipy import stats

        half = stats.t.ppf((1 + level) / 2, self.df) * self.variance**0.5
        return self.estimate - half, self.estimate + half


def pool(estimates: Any, variances: Any, complete_df: float | None = None) -> Pooled:
    """Join the estimates from the tables that `impute(draws=...)` gives.

    Args:
        estimates: One number, array or Series for each table.
        variances: Their squared standard errors, in the same form.
        complete_df: The degrees of freedom that the analysis would have with no gaps. Give it for a small table, to
            get the smaller df of Barnard and Rubin (1999).

    Example:
        >>> pooled = pool([10.0, 12.0, 11.0], [4.0, 4.0, 4.0])
        >>> float(pooled.estimate), round(float(pooled.df))
        (11.0, 32)
    """
    first: Any = estimates.iloc[0] if hasattr(estimates, "iloc") else next(iter(estimates), None)
    if hasattr(first, "iloc"):
        estimates, variances = (_in_order(parts, first.index) for parts in (estimates, variances))
    points, within = np.asarray(estimates, float), np.asarray(variances, float)
    if points.shape != within.shape or points.ndim == 0 or (count := len(points)) < 2:
        raise ValueError(
            f"pool needs a variance for each of two or more estimates, not {within.shape} for {points.shape}"
        )
    if not (np.isfinite(points).all() and np.isfinite(within).all() and (within >= 0).all()):
        raise ValueError("pool needs finite estimates, and variances that are finite and not negative")
    between = (1 + 1 / count) * points.var(0, ddof=1)
    variance = within.mean(0) + between
    share = between / np.where(variance > 0, variance, 1.0)
    with np.errstate(divide="ignore"):
        df = (count - 1) / share**2
        if complete_df is not None:
            df = 1 / (1 / df + (complete_df + 3) / ((complete_df + 1) * complete_df * (1 - share)))
    parts = points.mean(0), variance, df, share + (1 - share) * 2 / (df + 3)
    return Pooled._make(type(first)(part, first.index) if hasattr(first, "iloc") else part for part in parts)


def _in_order(parts: Any, labels: Any) -> list[Any]:
    parts = [row for _, row in parts.iterrows()] if hasattr(parts, "iterrows") else parts
    if any(hasattr(part, "iloc") and set(part.index) != set(labels) for part in parts):
        raise ValueError("pool needs the same labels on every estimate and variance")
    return [part.reindex(labels) if hasattr(part, "iloc") else part for part in parts]
