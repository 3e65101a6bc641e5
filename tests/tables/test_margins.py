"""A fitted margin is a true distribution, is close to the one that made the data, and keeps its habits."""

import numpy as np
import pytest
import torch
from scipy import special, stats

from pyro_tprior.tables.kinds.margin import MarginFit, decimals_of
from pyro_tprior.tables.kinds.scores import ScoreMap
from pyro_tprior.tables.kinds.tails import Tail, pool


def fitted(values):
    return ScoreMap([MarginFit(values, decimals_of(values)).finish()])


def encode(margin, values):
    return [part[0].numpy() for part in margin.encode(torch.tensor(values, dtype=torch.float64)[None])]


def draw(margin, count=100_000):
    return margin.decode(torch.from_numpy(special.logit((np.arange(count) + 0.5) / count))[None])[0].numpy()


def random_column(rng):
    rows = int(rng.choice([3, 10, 60, 2000]))
    values = rng.choice([stats.t(0.5), stats.norm(), stats.uniform(), stats.lognorm(3), stats.expon()]).rvs(rows, rng)
    values = values.round(rng.choice([0, 1, 3, 20])) * rng.choice([1, -1, 1, 1e-9, 1e12]) + rng.choice([0, 0, 1000])
    values[rng.random(rows) < rng.choice([0, 0.05, 0.9])] = rng.choice([0, -999, values.max()])
    return values if np.ptp(values) > 1e-9 * np.abs(values).max() else random_column(rng)


@pytest.mark.parametrize("seed", range(150))
def test_any_column_gets_a_monotone_map_that_gives_its_values_back(seed):
    values = random_column(np.random.default_rng(seed))
    margin, levels = fitted(values), np.unique(values)
    assert (margin.edges.diff() > 0).all() and (margin.scores.diff() > 0).all()
    lower, middle, upper, _ = encode(margin, levels)
    assert (np.diff(middle) >= 0).all() and (lower <= middle + 1e-9).all() and (middle <= upper + 1e-9).all()
    back = margin.decode(torch.from_numpy(middle)[None])[0].numpy()
    np.testing.assert_allclose(back, levels, rtol=1e-6, atol=1e-9 * float(margin.spread))
    assert np.isfinite(encode(margin, [-1e300, -1e30, 0, 1e-300, 1e30, 1e300])).all()
    samples = draw(margin, 5000)
    distance = stats.ks_2samp(samples.astype(np.float32), values.astype(np.float32)).statistic
    assert np.isfinite(samples).all() and distance < 0.02 + 1.2 / len(values) ** 0.5
    for side in (-1, 1):
        assert (side * samples >= 0).all() or not (side * values >= 0).all()


@pytest.mark.parametrize("truth", [stats.t(0.5), stats.t(4), stats.norm(), stats.lognorm(2)], ids=lambda d: d.dist.name)
def test_the_density_integrates_to_one_and_is_near_the_truth(truth):
    margin, test = fitted(truth.rvs(5000, 1)), truth.rvs(20_000, 2)

    def log_density(values):
        _, scores, _, log_jacobian = encode(margin, values)
        return stats.logistic.logpdf(scores) + log_jacobian

    warped = np.linspace(-60, 60, 2_000_001)
    assert np.trapezoid(np.exp(log_density(0.01 * np.sinh(warped))) * 0.01 * np.cosh(warped), warped) == pytest.approx(
        1, abs=2e-3
    )
    assert -0.015 < (log_density(test) - truth.logpdf(test)).mean() < 0.002
    assert 1 / 3 < truth.sf(np.quantile(draw(margin), 0.999)) / 0.001 < 3


def test_counts_have_masses_that_sum_to_one_and_go_past_the_largest():
    counts = stats.nbinom(2, 0.2).rvs(3000, 0).astype(float)
    margin, whole = fitted(counts), np.arange(-200.0, 2000)
    lower, _, upper, _ = encode(margin, whole)
    masses = special.expit(upper) - special.expit(lower)
    assert masses.sum() == pytest.approx(1, abs=1e-4)
    assert np.abs(masses - stats.nbinom(2, 0.2).pmf(whole)).sum() < 0.1
    samples = draw(margin)
    assert (samples % 1 == 0).all() and samples.min() == 0 and samples.max() > counts.max()


@pytest.mark.parametrize("decimals", [2, None])
def test_spikes_keep_their_shares_and_leave_the_rest_alone(decimals):
    rng = np.random.default_rng(0)
    values = np.choose(rng.choice(3, 4000, p=[0.6, 0.38, 0.02]), [0, rng.lognormal(3, 1, 4000), 999_999])
    samples = draw(fitted(values.round(2) if decimals else values))
    for spike in (0, 999_999):
        assert (samples == spike).mean() == pytest.approx((values == spike).mean(), abs=1e-3)
    rest = samples[(samples > 0) & (samples < 999_999)]
    assert stats.kstest(rest, stats.lognorm(1, scale=np.exp(3)).cdf).statistic < 0.04
    assert (rest == rest.round(2)).all() == bool(decimals)


def test_a_few_levels_stay_the_only_ones():
    assert set(draw(fitted(np.repeat([1.0, 2, 5, 10.5], 30)))) == {1, 2, 5, 10.5}


def test_decimals_are_found_in_either_precision():
    values = np.random.default_rng(0).normal(size=200)
    for form in (values, values.astype(np.float32).astype(float), 1e-12 * values):
        assert decimals_of(form) is None
    assert decimals_of(values.round(3)) == decimals_of(values.round(3).astype(np.float32).astype(float)) == 3


@pytest.mark.parametrize("shape", [-0.3, 0.0, 0.5, 2.0])
def test_a_tail_has_scipys_maximum_likelihood_shape(shape):
    tail = Tail.fit(np.sort(stats.genpareto(shape).rvs(100_000, 0)), 1)
    expected, _, scale = stats.genpareto.fit(tail.excesses, shape, floc=0, scale=tail.scale)
    assert (tail.shape, tail.scale) == pytest.approx((expected, scale), rel=0.02, abs=0.01)


def test_pooling_helps_alike_tails_and_spares_a_different_one():
    tails = [Tail.fit(np.sort(stats.genpareto(0.3).rvs(2000, seed)), 1) for seed in range(30)]
    before = np.std([tail.shape for tail in tails])
    pool(tails)
    assert np.std([tail.shape for tail in tails]) < before / 2
    pool([*tails, wild := Tail.fit(np.sort(stats.genpareto(2).rvs(2000, 0)), 1)])
    assert wild.shape > 1.5
