"""The figures of a check, against SciPy and closed forms."""

import numpy as np
import pytest
from scipy import stats

import pyro_tprior as tp


def test_correlations_are_spearmans():
    rng = np.random.default_rng(0)
    real, samples = (np.exp(rng.normal(size=(400, 3)) @ rng.normal(size=(3, 3))).round(1) for _ in range(2))
    expected = [stats.spearmanr(rows).statistic[np.triu_indices(3, 1)] for rows in (real, samples)]
    np.testing.assert_allclose(tp.Check(real, samples, list("abc"), {}).correlations.T, expected, atol=1e-9)


def test_tail_dependence_is_the_chance_of_being_extreme_together():
    joint, rng = stats.multivariate_t([0, 0], [[1, 0.5], [0.5, 1]], 3), np.random.default_rng(0)
    check = tp.Check(joint.rvs(200_000, 0), rng.normal(size=(200_000, 2)), list("ab"), {})
    exact = joint.cdf([stats.t(3).ppf(0.01)] * 2, maxpts=10**6, random_state=0) / 0.01
    assert check.tail_dependence == pytest.approx(np.array([[exact, 0.01]] * 2), abs=0.035)
    clayton = rng.exponential(size=(50_000, 2)) / rng.gamma(0.5, size=(50_000, 1))  # Dependent in one tail alone.
    (low, _), (high, _) = tp.Check(-clayton, -clayton, list("ab"), {}).tail_dependence
    assert low == pytest.approx(2**-0.5, abs=0.06) and high < 0.06
