"""The figures of a check, against SciPy and closed forms."""

import numpy as np
import pytest
from scipy import stats

import pyro_tprior as tp
from pyro_tprior.run import check_panels, plots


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


@pytest.mark.parametrize("seed", range(10))
def test_chance_alone_is_no_fault_however_many_levels_and_columns(seed):
    rng = np.random.default_rng(seed)
    weights = 1 / np.arange(1, 801) / (1 / np.arange(1, 801)).sum()
    real, samples = (np.c_[rng.choice(800, count, p=weights), rng.normal(size=(count, 50))] for count in (300, 2500))
    assert "no more than chance" in str(tp.Check(real, samples, list(map(str, range(51))), {0: 800}))
    samples[:, 7] += 0.6  # A smaller distance than the category's, but no accident.
    assert "'7'" in str(tp.Check(real, samples, list(map(str, range(51))), {0: 800})).splitlines()[-1]


def test_the_verdict_heeds_the_classifier_and_far_samples():
    real, samples = np.random.default_rng(0).uniform(size=(2, 1000, 2))
    assert "no more than chance" in str(plain := tp.Check(real, samples, list("ab"), {}, detection=0.52))
    assert "Reach" not in str(plain)
    samples[0, 1] = 41
    faulty = tp.Check(real, samples, list("ab"), {}, detection=0.97)
    assert "chance" not in str(faulty) and "a classifier can tell" in str(faulty)
    assert faulty.overshoot["b"] == pytest.approx(40, rel=0.01) and "ranges: b (40" in str(faulty)


def test_a_lost_relation_is_named():
    def book(count, seed, effect):
        rng = np.random.default_rng(seed)
        age, area, size = rng.integers(18, 80, count), rng.integers(0, 3, count), rng.normal(size=count)
        claims = rng.poisson(np.where(age < 24, effect, 1.0) / (0.9 + 0.1 * effect))
        return np.c_[age, area, claims, size, size * (effect > 1) * 0.1 + rng.normal(size=count)]

    real, names = book(4000, 0, 2.2), ["age", "area", "claims", "size", "weight"]
    same, flat = (tp.Check(real, book(20_000, 1, effect), names, {1: 3}) for effect in (2.2, 1))
    assert "(within the noise)" in str(same) and "(within the noise)" not in str(flat)
    assert flat.worst_pair == ("age", "claims")
    young = real[real[:, 0] <= np.quantile(real[:, 0], 0.1), 2].clip(0, np.quantile(real[:, 2], 0.99))
    assert flat.worst_segment.startswith(f"where 'age' is up to 24, the mean of 'claims' is {young.mean():.4g} in real")


def test_the_picture_does_not_show_the_two_outermost_rows():
    def plotted(extremes):
        real, panels = np.append(np.arange(98.0), extremes)[:, None], plots.figure(4, 4).subplots(4).tolist()
        check_panels.draw(tp.Check(real, np.arange(100.0)[:, None], ["a"], {}), panels)
        return panels[1].collections[0].get_offsets()

    np.testing.assert_array_equal(plotted([500, 600]), plotted([7000, 9000]))
