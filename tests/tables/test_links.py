"""The table model with links: its noise and its chain against exact answers, and the relations that it learns."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import assert_same_run
from scipy import integrate, stats

import pyro_tprior as tp
from pyro_tprior.tables.links.chain import Chain
from pyro_tprior.tables.links.noise import BoxMixture
from pyro_tprior.training.defaults import read_for, resolve

QUICK = {"hidden": 32, "epochs": 40, "decay": 40, "warmup": 4}


@pytest.mark.parametrize("seed", range(5))
def test_the_noise_is_a_mixture_of_logistics_spread_over_boxes(seed):
    rng = np.random.default_rng(seed)
    loc, scale, half, weight = rng.normal(size=3), *np.exp(rng.normal([[-1], [0.5]], 1, (2, 3))), rng.dirichlet([1] * 3)
    parts = (torch.tensor(each)[:, None] for each in (loc, scale, half, np.log(weight)))
    noise = BoxMixture(*parts, torch.tensor([4.0], dtype=torch.float64))

    def tail(score, side):
        points = side * (4 * np.sinh(score / 4) - loc) / scale
        spread = [integrate.quad(stats.logistic.sf, p - h, p + h, epsabs=0)[0] / (2 * h) for p, h in zip(points, half)]
        return weight @ spread

    for low, high in (-0.5, 0.7), (0.1, 0.11), (5, 6):
        ends = torch.tensor([low], dtype=torch.float64), torch.tensor([high], dtype=torch.float64)
        assert noise.log_mass(*ends).item() == pytest.approx(np.log(tail(low, 1) - tail(high, 1)), abs=1e-5)
        assert noise.cdf(ends[0]).item() == pytest.approx(tail(low, -1), abs=1e-6)
        for side in -1, 1:
            assert noise.log_tail(ends[1], side).item() == pytest.approx(np.log(tail(high, side)), abs=1e-5)
    draws = noise.draw(torch.rand(5000, 1, dtype=torch.float64))[:, 0]
    assert stats.kstest(draws, lambda points: noise.cdf(torch.from_numpy(points)).numpy()).pvalue > 1e-3


def survey(count, seed=0):
    rng = np.random.default_rng(seed)
    colour, level = rng.choice(["red", "green", "blue"], count), rng.integers(0, 3, count)
    return pd.DataFrame({"colour": colour, "level": level, "flag": (colour == "red") ^ (level == 1)})


def test_samples_conditionals_and_log_prob_are_one_distribution():
    run = tp.train(survey(1500), **QUICK)
    cells = pd.DataFrame(itertools.product(["red", "green", "blue"], range(3), [False, True]), columns=list(survey(1)))
    chances = np.exp(run.log_prob(cells))
    assert run.config.links and chances.sum() == pytest.approx(1, abs=0.02)
    shares = run.sample(40_000).value_counts(normalize=True).reindex(pd.MultiIndex.from_frame(cells), fill_value=0)
    np.testing.assert_allclose(shares, chances, atol=0.008)
    # No column says anything of another by itself, so only links that read two cells can learn this.
    assert chances[cells.flag == (cells.colour == "red") ^ (cells.level == 1)].sum() > 0.95
    real = survey(200, 1)
    assert run.impute(real.assign(flag=None)).flag.astype(bool).equals(real.flag)
    assert run.sample(500, given={"colour": "red", "level": 2}).flag.mean() > 0.95
    assert (run.explain(real.assign(flag=~real.flag)).flag > 2.5).all() and (run.explain(real).flag < 0.1).all()


@torch.no_grad()
def test_the_chain_equals_a_pass_for_each_cell():
    rng = np.random.default_rng(0)
    table = survey(300).assign(amount=rng.lognormal(size=300).round(1), rate=0.2, size=rng.normal(size=300))
    run, table = tp.train(table, epochs=3, hidden=16, device="cpu"), table[:20].mask(rng.random((20, 6)) < 0.2)
    batch, _ = run.schema.encode(tp.data.read(table, run.schema).values, torch.device("cpu"))
    vae, observed, values = run.vae, (~batch.cells.isnan()).float(), batch.cells.nan_to_num(0.0)
    chain = Chain(vae.decoder, vae.likelihood, vae.orders, torch.rand(3, 20, 1) + 0.5, batch)

    def terms(reads):
        each = [chain.given(observed * line).log_prob(values)[..., cell] for cell, line in enumerate(reads)]
        return torch.stack(each, -1) * observed

    totals = [terms(order.argsort() < order.argsort()[:, None]).sum(-1) for order in vae.orders]
    torch.testing.assert_close(chain.log_prob(batch.cells), torch.stack(totals).exp().mean(0).log(), atol=1e-3, rtol=0)
    others = chain.given_the_others().log_prob(values) * observed
    torch.testing.assert_close(others, terms(1 - torch.eye(6)), atol=1e-3, rtol=0)
    chain.batch = batch._replace(unlinked=(torch.arange(20)[:, None] % 7 == 2).float())
    direction = torch.randn(3, 20, vae.latent.dim + 1)
    torch.testing.assert_close(*(chain.given(observed, direction, most).log_prob(values) for most in (5, None)))


def test_every_prior_takes_links_on_the_fast_step_and_resumes_exactly(prior):
    table = survey(400).assign(size=np.random.default_rng(0).standard_t(3, 400))
    options = {"prior": prior, "hidden": 8, "optimizer": "muon", "dropout": 0.1}
    tp.train(table, epochs=2, out="run", **options)
    whole, plain = (tp.train(table, epochs=4, compile=each, **options) for each in ("auto", "off"))
    assert_same_run(tp.train(table, epochs=4, out="run", resume=True), whole)
    np.testing.assert_allclose(whole.history.loss, plain.history.loss, rtol=1e-3)
    assert whole.step == "traced" and "with links" in whole.summary() and np.isfinite(whole.score(table)).all(axis=None)
    assert ("z.df" in tp.params.pyro.get_param_store()) == ("mvn" not in prior)


def test_a_threshold_is_sharp_and_codes_keep_the_row():
    rng = np.random.default_rng(0)
    age = rng.integers(10, 75, 1500)
    table = pd.DataFrame({"age": age, "credit": np.where(age >= 18, rng.lognormal(8, 1, 1500).round(2), 0)})
    run = tp.train(table, **QUICK | {"epochs": 150, "decay": 150, "hidden": 64})
    assert (run.sample(2000, given={"age": 14}).credit == 0).mean() > 0.97
    assert (run.sample(2000, given={"age": 30}).credit == 0).mean() < 0.03
    assert np.corrcoef(run.reconstruct(table).age, age)[0, 1] > 0.8


def test_links_keep_the_joint_and_conditional_tails():
    truth = stats.multivariate_t(np.zeros(5), 0.5 + 0.5 * np.eye(5), 4)
    run = tp.train(truth.rvs(5000, 0), links=True, hidden=32, epochs=60, decay=60, warmup=12)
    assert np.quantile(run.sample(100_000).mean(1), 0.001) == pytest.approx(0.6**0.5 * stats.t(4).ppf(0.001), rel=0.2)
    crash = stats.t(4).ppf(0.001)
    exact, others = stats.t(5, crash / 2, ((4 + crash**2) / 5 * 0.75) ** 0.5), run.sample(3000, given={0: crash})[:, 1:]
    assert (np.median(others), stats.iqr(others)) == pytest.approx((exact.median(), np.ptp(exact.interval(0.5))), 0.4)


def test_the_data_decides_on_links_and_the_user_may_overrule_it(cli_error):
    def links(data, **given):
        return resolve(given, read_for(given, {}, data), {}).links

    smooth = np.random.default_rng(0).normal(size=(2000, 4))
    assert links(survey(50)) and links(smooth.clip(0)) and links(smooth, links=True)
    assert not (links(smooth) or links(smooth[:100].clip(0)) or links(survey(50), links=False))
    assert not (links(survey(50), elbo="importance") or links(np.tile(smooth.clip(0), (12, 30))))
    assert "--links does not apply to images, or to a scaled" in cli_error("train", "--links")
    assert "without links" in cli_error("train", "--dropout", 0.1)
