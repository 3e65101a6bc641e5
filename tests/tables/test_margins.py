"""A fitted margin is a true distribution, is close to the one that made the data, and keeps its habits."""

import numpy as np
import pytest
import torch
from scipy import special, stats

from pyro_tprior.tables.kinds import Column, Number
from pyro_tprior.tables.kinds.margin import MarginFit, decimals_of
from pyro_tprior.tables.kinds.scores import ScoreMap
from pyro_tprior.tables.kinds.tails import pool


def saved(values, units=None):
    return MarginFit(values, decimals_of(values), units).finish()


def fitted(values, units=None):
    return ScoreMap([saved(values, units)])


def upper_tail(values):
    return MarginFit(values, None).tails[1]


def saved_values(margin):
    """All that a margin's numbers say about the column's values."""
    edges = margin.center + margin.spread * np.sinh(margin.edges)
    reaches = [margin.center + side * margin.spread for side in (-1, 0, 1)]
    return np.array([*edges, *reaches, margin.spread, *margin.spikes, margin.low or 0, margin.high or 0])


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
    lost = levels[~np.isclose(back, levels, 1e-6, 1e-9 * float(margin.spread))]  # The rare ones that it does not take.
    low, high, closed = float(margin.low), float(margin.high), saved(values).closed
    assert closed or ((lost < low) | (lost > high)).all()
    assert (
        max(np.isin(values, part).sum() for part in ([lost] if closed else [lost[lost < low], lost[lost > high]])) < 3
    )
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
    tail = upper_tail(stats.genpareto(shape).rvs(100_000, 0))
    censored = stats.CensoredData(tail.excesses, right=[tail.excesses[-1]] * tail.hidden)
    expected, _, scale = stats.genpareto.fit(censored, shape, floc=0, scale=tail.scale)
    assert (tail.shape, tail.scale) == pytest.approx((expected, scale), rel=0.02, abs=0.01)


def test_pooling_helps_alike_tails_and_spares_a_different_one():
    tails = [upper_tail(stats.genpareto(0.3).rvs(2000, seed)) for seed in range(30)]
    before = np.std([tail.shape for tail in tails])
    pool(tails)
    assert np.std([tail.shape for tail in tails]) < before / 2
    pool([*tails, wild := upper_tail(stats.genpareto(2).rvs(2000, 0))])
    assert wild.shape > 1.5


@pytest.mark.parametrize("rows", [150, 3000])
def test_a_normal_column_borrows_nothing_from_heavy_ones(rows):
    own = (normal := upper_tail(stats.norm.rvs(size=rows, random_state=0))).shape
    pool([normal, *(upper_tail(stats.t(1).rvs(rows, seed)) for seed in range(30))])
    assert normal.shape == own


@pytest.mark.parametrize("count", [1, 2, 3, 5, 7, 40])
@pytest.mark.parametrize("jitter", [0, 30])
def test_sentinels_and_isolated_extremes_are_no_tail(count, jitter):
    rng = np.random.default_rng(count)
    rain = rng.gamma(2, 10, 2000).round(1)
    rain[:count] = (-999 + jitter * rng.normal(size=count)).round(1)
    samples = draw(fitted(rain))
    assert samples.min() > -1500 and samples.max() < 300 and abs(samples.mean() - rain.mean()) < 0.1 * rain.std()
    assert np.quantile(samples, 0.03) == pytest.approx(np.quantile(rain, 0.03), abs=1)
    if not jitter:
        assert samples.min() == -999 if count >= 3 else samples.min() > 0


def test_small_skewed_columns_keep_their_means():
    columns = [stats.lognorm(2).rvs(100, seed) for seed in range(100)]
    assert sum(abs(draw(fitted(each), 50_000).mean() - each.mean()) > each.std() for each in columns) <= 5


@pytest.mark.parametrize("index", [0.5, 1, 2])
def test_a_power_law_is_followed_past_the_data(index):
    truth, score = stats.pareto(index), torch.tensor([[special.logit(0.9999)]])
    quantiles = [fitted(truth.rvs(3000, seed)).decode(score).item() for seed in range(30)]
    assert 0.5 < np.median(quantiles) / truth.isf(1e-4) < 2


@pytest.mark.parametrize("rows", [12, 100, 2000])
@pytest.mark.parametrize("copies", [1, 5])
def test_the_two_outermost_units_may_lie_anywhere(rows, copies):
    values, units = np.sort(stats.t(3).rvs(rows, 0)), np.arange(rows).repeat(copies)
    moved = np.r_[values[:2] - [1e9, 77], values[2:-2], values[-2] + 0.001, 1234567.89]
    assert saved(moved.repeat(copies), units) == saved(values.repeat(copies), units)


@pytest.mark.parametrize("seed", range(60))
def test_no_saved_number_is_a_rare_value(seed):
    rng = np.random.default_rng(seed)
    rare = rng.lognormal(12, 1, rng.choice([1, 2, 3, 4, 5, 9, 40])).round(rng.choice([2, 20]))
    values = np.r_[rare, np.zeros(rng.choice([0, 500]))]
    units = np.arange(len(values)).repeat(rng.choice([1, 12]))
    margin = saved(values[units], units)
    assert not np.isclose(saved_values(margin)[:, None], rare, rtol=1e-6).any()
    samples = draw(ScoreMap([margin]), 2000)
    assert np.isfinite(samples).all() and samples.min() >= 0 and not np.isin(rare, samples).any()


@pytest.mark.parametrize("rare", [[1234567.89], [1234567.89] * 2, [-5.5, 1234567.89]])
def test_a_column_that_is_constant_but_for_two_rows_is_sampled_as_constant(rare):
    values = np.r_[np.zeros(1000), rare]
    assert set(draw(fitted(values))) == {0} and np.abs(saved_values(saved(values))).max() <= 1


def test_a_spike_needs_three_units():
    values = np.r_[stats.norm.rvs(size=500, random_state=0), [0.123] * 60]
    for holders, spikes in (2, []), (3, [0.123]):
        assert saved(values, np.r_[np.arange(500), 500 + np.arange(60) % holders]).spikes == spikes


def test_a_scale_with_a_rare_level_keeps_its_other_levels_exactly():
    values = np.repeat(np.arange(7.0), counts := np.array([300, 250, 200, 150, 95, 4, 1]))
    samples = draw(margin := fitted(values))
    assert np.bincount(samples.astype(int)) / 100 == pytest.approx([300, 250, 200, 150, 95, 5], abs=0.5)
    lower, _, upper, _ = encode(margin, np.arange(7.0))
    assert 1000 * (special.expit(upper) - special.expit(lower)) == pytest.approx(counts, abs=0.5)


@pytest.mark.parametrize("seed", range(5))
def test_tight_clusters_keep_their_gaps(seed):
    rng = np.random.default_rng(seed)
    centres = rng.uniform(47, 54, 12)
    samples = draw(fitted((rng.choice(centres, 1200) + rng.normal(0, 0.05, 1200)).round(5)), 10_000)
    assert (np.abs(samples[:, None] - centres).min(1) < 0.2).mean() > 0.97


@pytest.mark.parametrize(("step", "start", "unit"), [(500, 0, 1), (0.25, 0, 0.01), (1, 0.99, 0.01), (7, 4, 1)])
def test_steps_are_kept_and_all_values_share_one_distribution(step, start, unit):
    counts = np.random.default_rng(0).lognormal(3, 0.4, 1000).round()
    values = (start + step * counts).round(2)
    steps = (draw(fitted(values)) - start) / step
    np.testing.assert_allclose(steps, steps.round(), atol=1e-9)
    np.testing.assert_allclose(np.quantile(steps, [0.1, 0.5, 0.9]), np.quantile(counts, [0.1, 0.5, 0.9]), atol=1.01)

    kind = Number(Number.fit([Column(values, np.arange(1000), 0, None)]))
    every = torch.from_numpy(np.arange(0, 150 * step, unit).round(2))[None]
    score, log_jacobian, below, above = kind.encode(every)
    density = ((score + above).sigmoid() - (score - below).sigmoid()) / (below + above)
    masses = (density * (log_jacobian + kind.log_units(every)).exp())[0].numpy()
    is_on = np.isin(every[0], (start + step * np.arange(150)).round(2))
    assert masses[is_on].sum() == pytest.approx(1, abs=2e-3) and 0 < masses[~is_on].sum() < 2e-4
    assert (kind.least_surprise(every)[0, ~is_on] > 9).all()


@pytest.mark.parametrize("seed", range(5))
def test_crowded_bounds_are_kept_without_a_heap_on_them(seed):
    rng = np.random.default_rng(seed)
    for values, bound in (rng.beta(5, 1, 500), 1), ((100 * rng.beta(8, 1.2, 500)).round(2), 100):
        for side in 1, -1:
            new = side * draw(fitted(side * values))
            assert new.max() <= bound and (new == bound).mean() < 1e-3
            assert np.quantile(new, 0.99) == pytest.approx(np.quantile(values, 0.99), rel=0.01)


def test_a_heavy_tail_that_ends_near_a_round_number_is_not_bounded():
    for seed in range(30):
        values = stats.pareto(2).rvs(1000, np.random.default_rng(seed))
        assert saved(values * 99 / values.max()).high is None
