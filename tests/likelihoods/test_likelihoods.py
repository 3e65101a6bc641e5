"""A likelihood brings its own defaults, and its own filler for missing cells."""

import numpy as np
import pyro.distributions as dist
import pytest
from torch.nn.functional import softplus

import pyro_tprior as tp

POSITIVE = {
    "log-normal": lambda inputs: dist.LogNormal(inputs, 0.5),
    "gamma": lambda inputs: dist.Gamma(3.0, softplus(inputs) + 0.1),
    "poisson": lambda inputs: dist.Poisson(softplus(inputs) + 0.1),
}


@pytest.mark.parametrize("name", POSITIVE)
def test_a_positive_likelihood_trains_on_gaps_without_being_told_a_scaling(name):
    class Positive(tp.Likelihood):
        def forward(self, inputs):
            return POSITIVE[name](inputs)

    x = np.random.poisson(2, (100, 3)) + 1.0
    x[::4, 1] = np.nan
    run = tp.train(x, likelihood=Positive, epochs=2)
    assert (run.config.likelihood, run.config.scaling, run.config.noise_scale) == ("positive", "none", None)
    assert (run.impute(x) >= 0).all() and np.isfinite(run.log_prob(x)).all()


def test_a_class_gets_its_own_defaults_and_not_the_datas_usual_ones():
    class Mine(tp.NormalLikelihood):
        pass

    config = tp.train(np.random.rand(50, 3).round(), likelihood=Mine, epochs=1).config
    assert (config.scaling, config.noise_scale, config.df_min) == ("standard", "learned", 4.1)
