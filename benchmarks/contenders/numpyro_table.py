"""The default table model in NumPyro, with each epoch under `lax.scan`. It is run as a script, on encoded rows.

It gets the margins ready-made and draws no report, both of which favour it.
"""

import json
import sys
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.nn import log_sigmoid, softplus
from jax.scipy.special import gammaln, logsumexp
from numpyro.infer import SVI, RenyiELBO

numpyro.enable_validation(False)
rows, config = np.load(sys.argv[1]), json.loads(sys.argv[2])
numbers, counts, dim, components = (config[name] for name in ("numbers", "classes", "latent_dim", "components"))
features, classes, rng = numbers + len(counts), sum(counts), np.random.default_rng(0)
starts, membership = np.cumsum([0, *counts], dtype=int)[:-1], np.eye(len(counts), dtype="f4").repeat(counts, 0)


def initial(inputs, outputs):
    sizes = [*pairwise([inputs, config["hidden"], config["hidden"], outputs]), (inputs, outputs)]
    return [(jnp.float32(rng.uniform(-1, 1, size) / size[0] ** 0.5), jnp.zeros(size[1])) for size in sizes]


def network(layers, inputs):
    x = inputs
    for depth, (weight, bias) in enumerate(layers[:-1]):
        x = (jax.nn.silu(x) if depth else x) @ weight + bias
    return x + inputs @ layers[-1][0]


def positive(name, shape, start, floor):
    return floor + jnp.exp(numpyro.param(name, jnp.full(shape, np.log(start - floor))))


def t_log_density(squares, df):
    constant = gammaln((df + dim) / 2) - gammaln(df / 2) - dim / 2 * jnp.log(df * np.pi)
    return constant - (df + dim) / 2 * jnp.log1p(squares / df)


class DiagonalT(dist.Distribution):
    """NumPyro's own multivariate t takes a whole triangle, which would slow it."""

    support, reparametrized_params = dist.constraints.real_vector, ["df", "loc", "scale"]
    pytree_data_fields = ("df", "loc", "scale")

    def __init__(self, df, loc, scale):
        self.df, self.loc, self.scale = df, loc, scale
        super().__init__(loc.shape[:-1], loc.shape[-1:])

    def sample(self, key, sample_shape=()):
        first, second = jax.random.split(key)
        gamma = jax.random.gamma(first, self.df / 2, (*self.batch_shape, 1))
        return self.loc + self.scale * jax.random.normal(second, self.loc.shape) * jnp.sqrt(self.df / 2 / gamma)

    def log_prob(self, value):
        return t_log_density((((value - self.loc) / self.scale) ** 2).sum(-1), self.df) - jnp.log(self.scale).sum(-1)


encoder, decoder = initial(2 * numbers + classes, 2 * dim + 1), initial(dim + 1, 2 * numbers + classes)
first_locs = jnp.float32(rng.normal(0, 0.5, (components, dim)))


def log_prior(z):
    locs, shapes = numpyro.param("locs", first_locs), numpyro.param("shapes", jnp.zeros((components, dim)))
    log_scales = shapes - shapes.mean(-1, keepdims=True) + numpyro.param("log_scale", -0.3)
    precisions = jnp.exp(-2 * log_scales)
    squares = (z * z) @ precisions.T - 2 * z @ (precisions * locs).T + (precisions * locs * locs).sum(-1)
    log_weights = jax.nn.log_softmax(numpyro.param("logits", jnp.zeros(components))) - log_scales.sum(-1)
    return logsumexp(t_log_density(jnp.maximum(squares, 0), positive("df", (), 8.1, 2.1)) + log_weights, -1)


def log_likelihood(z, x):
    size = jnp.sqrt((4 + (z * z).sum(-1, keepdims=True)) / (4 + dim))
    outputs = network(numpyro.param("decoder", decoder), jnp.concatenate([z / size, 1 / size - 1], -1))
    loc, log_scale, logits = jnp.split(outputs, [numbers, 2 * numbers], -1)
    scale = (
        jnp.exp(
            log_scale + numpyro.param("power", jnp.ones(numbers)) * jnp.log(size) - 0.7,
        )
        + 0.01
    )
    stretch, bend, cells = positive("stretch", numbers, 8, 1.5), positive("bend", numbers, 5, 2), jnp.nan_to_num(x)
    light = 2 * jax.nn.sigmoid(numpyro.param("lightness", jnp.full(numbers, -0.6)))
    below, above = jnp.split(jnp.maximum(x[:, features:], 0.005), 2, -1) if x.shape[1] > features else (0.005, 0.005)

    def logit_cdf(score):
        angle = light * jnp.arcsinh((stretch * jnp.sinh(score / stretch) - loc * size) / scale / bend)
        return bend / light * jnp.sinh(jnp.clip(angle, -25, 25))

    start, end = logit_cdf(cells[:, :numbers] - below), logit_cdf(cells[:, :numbers] + above)
    masses = log_sigmoid(end) + log_sigmoid(-start) + jnp.log(-jnp.expm1(jnp.clip(start - end, -50, -1e-10)))
    logits = jnp.clip(logits, -25, 25)
    chosen = jnp.take_along_axis(logits, cells[:, numbers:features].astype(int) + starts, -1)
    terms = jnp.concatenate([masses - jnp.log(below + above), chosen - jnp.log(jnp.exp(logits) @ membership)], -1)
    return jnp.where(jnp.isnan(x[:, :features]), 0, terms).sum(-1)


def model(x):
    with numpyro.plate("data", len(x)):
        z = numpyro.sample("z", dist.Normal(jnp.zeros(dim)).to_event(1).mask(False))
        numpyro.factor("joint", log_prior(z) + log_likelihood(z, x))


def guide(x):
    missing, cells = jnp.isnan(x[:, :features]), jnp.nan_to_num(x[:, :features])
    index = jnp.arange(len(x))[:, None], cells[:, numbers:].astype(int) + starts
    flags = jnp.zeros((len(x), classes)).at[index].set(1.0 - missing[:, numbers:])
    inputs = jnp.concatenate([cells[:, :numbers] / 2, missing[:, :numbers], flags], -1)
    loc, scale, gain = jnp.split(network(numpyro.param("encoder", encoder), inputs), [dim, 2 * dim], -1)
    gain = jnp.clip(gain, -12, 12)
    df = positive("df", (), 8.1, 2.1) + config["extra_df"]
    with numpyro.plate("data", len(x)):
        numpyro.sample("z", DiagonalT(df, loc * jnp.exp(gain), softplus(scale - 1) * jnp.exp(gain) + 1e-4))


validation, training = map(jnp.asarray, np.split(rows, [config["validation_rows"]]))
batches = -(-len(training) // config["batch_size"])
total = batches * config["epochs"]
optimiser = numpyro.optim.ClippedAdam(lambda step: config["lr"] * (0.515 + 0.485 * jnp.cos(np.pi * step / total)))
svi = SVI(model, guide, optimiser, RenyiELBO(0, config["particles"]))


def step(state, index_and_key):
    index, key = index_and_key
    uniform = jax.random.uniform(key, (len(index), 1 + features))
    hidden = jnp.pad(uniform[:, 1:] < 0.5 - uniform[:, :1], [(0, 0), (0, rows.shape[1] - features)])
    return svi.stable_update(state, jnp.where(hidden, jnp.nan, training[index]))


@jax.jit
def epoch(state, order, key):
    state, _ = jax.lax.scan(step, state, (order, jax.random.split(key, batches)))
    return state, svi.evaluate(state, validation) / len(validation)


state = svi.init(jax.random.key(0), training[: config["batch_size"]])
for number in range(config["epochs"]):
    order = np.resize(rng.permutation(len(training)), (batches, config["batch_size"]))
    state, loss = epoch(state, order, jax.random.key(number))
    loss = float(loss)
print(loss)
