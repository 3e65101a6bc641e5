"""The default table model in NumPyro, with each epoch under `lax.scan`. Run it as a script, on a folder.

The folder holds encoded rows, the options, and our model's first weights. So NumPyro reads no table, fits no margins,
and does not calibrate, save or draw anything, all of which favours it. It prints its last validation loss,
and the milliseconds of a step.
"""

import json
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from jax.nn import log_sigmoid, softplus
from jax.scipy.special import gammaln, logsumexp
from numpyro.infer import SVI, RenyiELBO

numpyro.enable_validation(False)
folder = Path(sys.argv[1])
jax.config.update("jax_compilation_cache_dir", str(folder / "cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
rows, config = np.load(folder / "rows.npy"), json.loads((folder / "config.json").read_text())
first = {name: jnp.asarray(value) for name, value in np.load(folder / "weights.npz").items()}
numbers, counts, dim = config["numbers"], config["classes"], config["latent_dim"]
features, classes = numbers + len(counts), sum(counts)
starts, membership = np.cumsum([0, *counts], dtype=int)[:-1], np.eye(len(counts), dtype="f4").repeat(counts, 0)


def weight(name):
    return numpyro.param(name, first[name])


def bounded(name, low, high):
    return low + (high - low) * jax.nn.sigmoid(weight(f"{name}.unconstrained"))


def network(name, inputs):
    x = inputs
    for depth in (0, 2, 4):
        layer = f"{name}.network.layers.{depth}"
        x = (jax.nn.silu(x) if depth else x) @ weight(f"{layer}.weight").T + weight(f"{layer}.bias")
    return x + inputs @ weight(f"{name}.network.skip.weight").T


def t_log_density(squares, df):
    constant = gammaln((df + dim) / 2) - gammaln(df / 2) - dim / 2 * jnp.log(df * np.pi)
    return constant - (df + dim) / 2 * jnp.log1p(squares / df)


class DiagonalT(dist.Distribution):
    """NumPyro's own multivariate t takes a whole triangle, which would slow it."""

    # Without a constraint for each of these, NumPyro would take no gradient through a draw.
    arg_constraints = dict.fromkeys(["df", "loc", "scale"], dist.constraints.real)
    support, reparametrized_params = dist.constraints.real_vector, ["df", "loc", "scale"]
    pytree_data_fields = ("df", "loc", "scale")

    def __init__(self, df, loc, scale):
        self.df, self.loc, self.scale = df, loc, scale
        super().__init__(loc.shape[:-1], loc.shape[-1:])

    def sample(self, key, sample_shape=()):
        for_gamma, for_normal = jax.random.split(key)
        gamma = jax.random.gamma(for_gamma, self.df / 2, (*self.batch_shape, 1))
        return self.loc + self.scale * jax.random.normal(for_normal, self.loc.shape) * jnp.sqrt(self.df / 2 / gamma)

    def log_prob(self, value):
        return t_log_density((((value - self.loc) / self.scale) ** 2).sum(-1), self.df) - jnp.log(self.scale).sum(-1)


def prior_df():
    return bounded("latent.family.df_source", 2.1, 1000)


def log_prior(z):
    locs, shapes = weight("latent.locs"), weight("latent.log_shapes")
    log_scales = shapes - shapes.mean(-1, keepdims=True) + weight("latent.log_scale")
    precisions = jnp.exp(-2 * log_scales)
    squares = (z * z) @ precisions.T - 2 * z @ (precisions * locs).T + (precisions * locs * locs).sum(-1)
    log_weights = jax.nn.log_softmax(weight("latent.logits")) - log_scales.sum(-1)
    return logsumexp(t_log_density(jnp.maximum(squares, 0), prior_df()) + log_weights, -1)


def log_likelihood(z, x):
    size = jnp.sqrt((4 + (z * z).sum(-1, keepdims=True)) / (4 + dim))
    outputs = network("decoder", jnp.concatenate([z / size, 1 / size - 1], -1))
    loc, log_scale, logits = jnp.split(outputs, [numbers, 2 * numbers], -1)
    scale = jnp.exp(jnp.minimum(log_scale + weight("decoder.power") * jnp.log(size) - 0.7, 30)) + 0.01
    stretch, bend = bounded("likelihood.stretch", 1.5, 1000), bounded("likelihood.bend", 2, 10)
    lightness, cells = bounded("likelihood.lightness", 0.02, 2), jnp.nan_to_num(x)
    below, above = jnp.split(jnp.maximum(x[:, features:], 0.005), 2, -1) if x.shape[1] > features else (0.005, 0.005)

    def logit_cdf(score):
        angle = lightness * jnp.arcsinh((stretch * jnp.sinh(score / stretch) - loc * size) / (scale * bend))
        return bend / lightness * jnp.sinh(jnp.clip(angle, -25, 25))

    start, end = logit_cdf(cells[:, :numbers] - below), logit_cdf(cells[:, :numbers] + above)
    masses = log_sigmoid(end) + log_sigmoid(-start) + jnp.log(-jnp.expm1(jnp.minimum(start - end, -1e-10)))
    logits = jnp.clip(logits, -25, 25)
    chosen = jnp.take_along_axis(logits, cells[:, numbers:features].astype(int) + starts, -1)
    terms = jnp.concatenate([masses - jnp.log(below + above), chosen - jnp.log(jnp.exp(logits) @ membership)], -1)
    return jnp.where(jnp.isnan(x[:, :features]), 0, terms).sum(-1)


def model(x, kl_weight=1.0):
    with numpyro.plate("data", len(x)):
        z = numpyro.sample("z", dist.Normal(jnp.zeros(dim)).to_event(1).mask(False))
        numpyro.factor("joint", kl_weight * log_prior(z) + log_likelihood(z, x))


def guide(x, kl_weight=1.0):
    missing, cells = jnp.isnan(x[:, :features]), jnp.nan_to_num(x[:, :features])
    index = jnp.arange(len(x))[:, None], cells[:, numbers:].astype(int) + starts
    flags = jnp.zeros((len(x), classes)).at[index].set(1.0 - missing[:, numbers:])
    inputs = jnp.concatenate([cells[:, :numbers] / 2, missing[:, :numbers], flags], -1)
    loc, scale, gain = jnp.split(network("encoder", inputs), [dim, 2 * dim], -1)
    gain = jnp.exp(jnp.clip(gain, -12, 12))
    with numpyro.plate("data", len(x)), numpyro.handlers.scale(scale=kl_weight):
        numpyro.sample("z", DiagonalT(prior_df() + config["extra_df"], loc * gain, softplus(scale - 1) * gain + 1e-4))


validation, training = map(jnp.asarray, np.split(rows, [config["validation_rows"]]))
batches = -(-len(training) // config["batch_size"])
rate = optax.cosine_decay_schedule(config["lr"], batches * config["decay"], 0.03)
clip = optax.clip_by_global_norm(config["clip_norm"] * config["batch_size"])
svi = SVI(model, guide, optax.chain(clip, optax.adam(rate)), RenyiELBO(0, config["particles"]))


@jax.jit
def epoch(state, training, order, key, kl_weight):
    def step(state, index_and_key):
        index, key = index_and_key
        uniform = jax.random.uniform(key, (len(index), 1 + features))
        hidden = jnp.pad(uniform[:, 1:] < 0.5 - uniform[:, :1], [(0, 0), (0, rows.shape[1] - features)])
        return svi.update(state, jnp.where(hidden, jnp.nan, training[index]), kl_weight)

    state, _ = jax.lax.scan(step, state, (order, jax.random.split(key, batches)))
    return state, svi.evaluate(state, validation) / len(validation)


# Compiled, since running each operator by itself would compile each by itself.
state = jax.jit(svi.init)(jax.random.key(0), training[: config["batch_size"]])
rng, times = np.random.default_rng(0), []
for number in range(config["epochs"]):
    order = np.resize(rng.permutation(len(training)), (batches, config["batch_size"]))
    state, loss = epoch(state, training, order, jax.random.key(number), min(1.0, (number + 1) / (config["warmup"] + 1)))
    loss = float(loss)
    times.append(time.perf_counter())
print(loss, 1e3 * np.median(np.diff(times)) / batches)
