"""The peers for returns: GJR-GARCH for each column, with DCC for the density and resampling for the tail."""

import numpy as np
from arch import arch_model
from scipy import optimize, signal, special


def garch(returns, split):
    """Each day's mean and deviation, from a GJR-GARCH(1, 1) with t noise that is fitted before `split`."""
    means, deviations = [], []
    for column in returns.T:
        model = arch_model(column, o=1, dist="t", rescale=False)
        starts = None, np.array([0, 0.02 * np.var(column[:split]), 0.03, 0.08, 0.9, 6])  # One alone sometimes stalls.
        fits = (model.fit(last_obs=split, disp="off", show_warning=False, starting_values=each) for each in starts)
        fitted = max(fits, key=lambda each: each.loglikelihood).params
        means.append(fitted["mu"])
        deviations.append(arch_model(column, o=1, dist="t", rescale=False).fix(fitted).conditional_volatility)
    return np.array(means), np.array(deviations).T


def dcc_log_prob(returns, means, deviations, split):
    """Each day's log density under a multivariate t with scalar DCC correlations (Engle, 2002)."""
    shocks, width = (returns - means) / deviations, returns.shape[1]
    usual = np.cov(shocks[:split].T)

    def log_prob(free, shocks):
        (gain, memory, _), df = special.softmax([free[0], free[1], 0]), 2 + np.exp(free[2])
        news = shocks[:, :, None] * shocks[:, None] - usual
        running = usual + signal.lfilter([0, gain], [1, -memory], news, 0)
        sizes = np.sqrt(running.diagonal(0, 1, 2))
        shape = running / sizes[:, :, None] / sizes[:, None] * (df - 2) / df
        distances = (shocks * np.linalg.solve(shape, shocks[..., None])[..., 0]).sum(1)
        constant = special.gammaln((df + width) / 2) - special.gammaln(df / 2) - width / 2 * np.log(df * np.pi)
        return constant - np.linalg.slogdet(shape)[1] / 2 - (df + width) / 2 * np.log1p(distances / df)

    best = optimize.minimize(lambda free: -log_prob(free, shocks[:split]).mean(), [0.0, 4.0, 1.5], method="L-BFGS-B")
    return log_prob(best.x, shocks) - np.log(deviations).sum(1)


def filtered_quantile(returns, means, deviations, split, level):
    """An equal portfolio's quantile on each day from `split` on, by rescaling the shocks of all the days before it."""
    shocks = (returns - means) / deviations
    draws = (means.mean() + shocks[:day] @ deviations[day] / len(means) for day in range(split, len(returns)))
    return np.array([np.quantile(each, level) for each in draws])
