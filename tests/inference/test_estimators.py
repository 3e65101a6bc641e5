"""The parts behind the verbs, against exact answers."""

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from pyro_tprior.inference.distances import RobustFit
from pyro_tprior.inference.hmc import hmc
from pyro_tprior.tables.likelihood import ColumnLikelihood


def test_moves_reach_a_heavy_tailed_target_from_far_away():
    target = torch.distributions.StudentT(3.0, torch.tensor([20.0, 0.0]), torch.tensor([5.0, 2.0]))
    start = torch.ones(3000, 1, 2)
    chains = hmc(lambda z: target.log_prob(z).sum(-1), start, torch.randn(50, 1, 2), shared=False)
    *_, z = (next(chains) for _ in range(150))
    for values, exact in zip(z[:, 0].T, (stats.t(3, 20, 5), stats.t(3, 0, 2))):
        assert stats.kstest(values, exact.cdf).statistic < 0.04


@torch.no_grad()
def test_cells_are_drawn_from_their_own_density():
    cells = ColumnLikelihood(2, [3])(torch.tensor([[1.5, 1.0, 0.0, 1.0, -1.0]]))
    draws, grid = cells.sample((20_000,))[:, 0], torch.linspace(-40, 40, 8001)
    density = cells.log_prob(torch.stack([grid, 0 * grid], 1))[:, 0].exp()
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert (
        cdf[-1] == pytest.approx(1, abs=1e-3)
        and stats.kstest(draws[:, 0], lambda x: np.interp(x, grid, cdf)).pvalue > 1e-3
    )
    masses = cells.log_prob(torch.tensor([[0.0, 0], [0, 1], [0, 2]]))[:, 1].exp()
    np.testing.assert_allclose(masses, torch.tensor([0.0, 1, -1]).softmax(0), rtol=1e-5)
    np.testing.assert_allclose(draws[:, 1].long().bincount() / 20_000, masses, atol=0.012)


def test_a_row_with_gaps_is_as_far_as_its_observed_cells_are():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 6)) @ rng.normal(size=(6, 6))
    fit = RobustFit.fit(torch.from_numpy(rows))
    mean, noise, basis, shrink = (part.numpy() for part in fit)
    covariance = np.linalg.inv(np.eye(6) - basis * shrink @ basis.T) * np.outer(noise, noise)
    for row in np.where(rng.random((20, 6)) < [0, *[0.4] * 5], np.nan, rows[:20]):
        seen = ~np.isnan(row)
        expected = (row - mean)[seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], (row - mean)[seen]) / seen.sum()
        assert fit.fill(torch.from_numpy(row[None]))[1].item() == pytest.approx(expected)
