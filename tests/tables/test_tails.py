"""The defaults on a multivariate t, whose tails and conditionals are known exactly."""

import numpy as np
import pytest
from scipy import stats

import pyro_tprior as tp

DF, CORRELATION = 4, 0.5


def truth(columns):
    return stats.multivariate_t(np.zeros(columns), CORRELATION + (1 - CORRELATION) * np.eye(columns), DF)


def crash_together(rows):
    low = rows < np.quantile(rows, 0.01, 0)
    return (low.sum(1) * (low.sum(1) - 1)).sum() / low.sum()


def test_joint_and_conditional_tails():
    run, real = tp.train(truth(6).rvs(5000, 0)), truth(6).rvs(400_000, 1)
    new = run.sample(400_000)
    assert run.converged and crash_together(new) == pytest.approx(crash_together(real), rel=0.25)
    assert np.quantile(new.mean(1), 0.001) == pytest.approx(np.quantile(real.mean(1), 0.001), rel=0.2)
    assert -0.12 < (run.log_prob(real[:2000]) - truth(6).logpdf(real[:2000])).mean() < 0.02
    medians = []
    for crash in stats.t(DF).ppf([1e-2, 1e-3]):
        others = run.sample(3000, given={0: crash})[:, 1:]
        exact = stats.t(DF + 1, CORRELATION * crash, ((DF + crash**2) / (DF + 1) * (1 - CORRELATION**2)) ** 0.5)
        medians.append(np.median(others))
        assert (medians[-1], stats.iqr(others)) == pytest.approx(
            (exact.median(), np.ptp(exact.interval(0.5))), rel=0.25
        )
        assert run.impute(np.array([[crash] + [np.nan] * 5]))[0, 1:].mean() == pytest.approx(exact.median(), rel=0.35)
    with pytest.warns(UserWarning, match="extrapolated"):
        assert np.median(run.sample(500, given={0: -20})[:, 1:]) < medians[1] < medians[0]


def test_a_linear_model_converges_or_says_that_it_has_not():
    x, pairs = truth(10).rvs(3000, 2), np.triu_indices(10, 1)
    options = {"network": "linear", "prior": "mvn-diag", "likelihood": "normal"}
    run = tp.train(x, **options)
    assert run.converged and "converged" not in run.summary()
    assert np.corrcoef(run.sample(50_000).T)[pairs].mean() == pytest.approx(np.corrcoef(x.T)[pairs].mean(), abs=0.03)
    with pytest.warns(UserWarning, match="has not converged"):
        assert not tp.train(x, lr=1e-4, **options).converged
    assert "has not converged: --epochs ended it after 2" in tp.train(x, epochs=2, **options).summary()
