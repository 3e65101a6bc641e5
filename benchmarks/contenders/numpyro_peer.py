"""The same VAEs in NumPyro, with the whole epoch compiled under `lax.scan`."""

import os
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, TraceMeanField_ELBO
from workloads import LEARNING_RATE, encoder_outputs

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The other contenders share the GPU.
numpyro.enable_validation(False)
jax.config.update("jax_compilation_cache_dir", os.environ["TORCHINDUCTOR_CACHE_DIR"] + "/jax")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def initial_weights(sizes, bias):
    rng = np.random.default_rng(0)
    return [
        (jnp.float32(rng.uniform(-1, 1, (fan_in, fan_out)) / fan_in**0.5), jnp.zeros(fan_out) if bias else None)
        for fan_in, fan_out in pairwise(sizes)
    ]


def mlp(layers, x):
    for depth, (weight, bias) in enumerate(layers):
        x = (jax.nn.silu(x) if depth else x) @ weight
        x = x if bias is None else x + bias
    return x


def make(workload, prior, batch_size, data, device):
    numpyro.set_platform(device)
    dim, features = workload.latent_dim, data.shape[1]
    encoder = initial_weights([features, *workload.hidden, encoder_outputs(prior, dim)], workload.bias)
    decoder = initial_weights([dim, *workload.hidden, features], workload.bias)
    below = np.tril_indices(dim, -1)

    def latent(loc, scale, tril):
        if prior == "mvn-diag":
            return dist.Normal(loc, scale).to_event(1)
        if prior == "mvn-full":
            return dist.MultivariateNormal(loc, scale_tril=tril)
        df = 2.1 + jnp.exp(numpyro.param("log_df", jnp.full((dim,) if prior == "batch-st" else (), 1.8)))
        if prior == "batch-st":
            return dist.StudentT(df, loc, scale).to_event(1)
        return dist.MultivariateStudentT(df, loc, tril)

    def likelihood(outputs):
        if workload.likelihood == "bernoulli":
            return dist.Bernoulli(logits=outputs)
        scale = jnp.exp(numpyro.param("log_scale", jnp.full(features, -0.7)))
        if workload.likelihood == "normal":
            return dist.Normal(outputs, scale)
        return dist.StudentT(2.1 + jnp.exp(numpyro.param("log_noise_df", jnp.full(features, 1.8))), outputs, scale)

    def model(x):
        weights = numpyro.param("decoder", decoder)
        with numpyro.plate("data", len(x)):
            z = numpyro.sample("z", latent(jnp.zeros(dim), jnp.ones(dim), jnp.eye(dim)))
            numpyro.sample("x", likelihood(mlp(weights, z)).to_event(1), obs=x)

    def guide(x):
        outputs = mlp(numpyro.param("encoder", encoder), x)
        loc, scale = outputs[:, :dim], jax.nn.softplus(outputs[:, dim : 2 * dim]) + 1e-4
        tril = scale[:, :, None] * jnp.eye(dim)
        if prior.endswith("full"):
            tril = tril.at[:, below[0], below[1]].set(0.1 * outputs[:, 2 * dim :])
        with numpyro.plate("data", len(x)):
            numpyro.sample("z", latent(loc, scale, tril))

    svi = SVI(model, guide, numpyro.optim.Adam(LEARNING_RATE), TraceMeanField_ELBO())
    rows = jnp.asarray(data)
    state = svi.init(jax.random.key(0), rows[:batch_size])
    scan = jax.jit(
        lambda state, rows, order: jax.lax.scan(lambda state, index: svi.update(state, rows[index]), state, order),
        donate_argnums=0,
    )

    def epoch():
        nonlocal state
        state, losses = scan(state, rows, np.random.permutation(len(data)).reshape(-1, batch_size))
        return float(np.asarray(losses).sum()) / len(data)

    return epoch
