"""A dozen programs of the kinds in Pyro's tutorials, on made-up data. They use nothing of ours.

Each function gives a `Program`. tests/compiled/svi/test_programs.py holds `CompiledSVI` against `SVI` on them, and
drop_in.py times both. `width` scales the networks, which the tests keep small.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.contrib import gp
from pyro.distributions import constraints
from pyro.infer import RenyiELBO, Trace_ELBO, TraceEnum_ELBO, TraceMeanField_ELBO, autoguide, config_enumerate
from pyro.nn import PyroModule, PyroSample
from pyro.optim import Adam, ClippedAdam
from torch import nn


class Program(NamedTuple):
    model: Callable
    guide: Callable
    optim: Any
    loss: Any
    arguments: Callable[[int], tuple] = lambda step: ()


def mlp(*sizes):
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.Softplus())]
    return nn.Sequential(*layers[:-1])


def binary(*shape):
    return (torch.rand(shape) < 0.2).to(torch.get_default_dtype())


def regression(width):
    """A `PyroModule` whose weights are `PyroSample`s."""

    class Regression(PyroModule):
        def __init__(self):
            super().__init__()
            self.line = PyroModule[nn.Linear](3, 1)
            self.line.weight = PyroSample(dist.Normal(0.0, 1.0).expand([1, 3]).to_event(2))
            self.line.bias = PyroSample(dist.Normal(0.0, 10.0).expand([1]).to_event(1))

        def forward(self, x, y):
            noise = pyro.sample("noise", dist.Uniform(0.0, 10.0))
            mean = self.line(x).squeeze(-1)
            with pyro.plate("rows", len(x)):
                pyro.sample("y", dist.Normal(mean, noise), obs=y)

    x = torch.randn(170, 3)
    y, model = x @ torch.tensor([1.0, -2.0, 0.5]) + torch.randn(170), Regression()
    return Program(model, autoguide.AutoDiagonalNormal(model), Adam({"lr": 0.03}), Trace_ELBO(), lambda step: (x, y))


def hierarchical(width):
    """Varying intercepts, with a subsampling plate and priors built outside the model."""
    group, x = torch.randint(20, (1000,)), torch.randn(1000)
    y = torch.randn(20)[group] + 0.5 * x + 0.3 * torch.randn(1000)
    wide, spread = dist.Normal(0.0, 5.0), dist.HalfCauchy(1.0)

    def model():
        centre, slope = pyro.sample("centre", wide), pyro.sample("slope", wide)
        between, within = pyro.sample("between", spread), pyro.sample("within", spread)
        with pyro.plate("groups", 20):
            intercept = pyro.sample("intercept", dist.Normal(centre, between))
        with pyro.plate("rows", 1000, subsample_size=100) as rows:
            pyro.sample("y", dist.Normal(intercept[group[rows]] + slope * x[rows], within), obs=y[rows])

    return Program(model, autoguide.AutoNormal(model), ClippedAdam({"lr": 0.02, "lrd": 0.999}), Trace_ELBO())


def mixture(width):
    """A Gaussian mixture, with its assignments summed out."""
    x = torch.randn(300) + 4 * torch.randint(3, (300,))

    @config_enumerate
    def model(x):
        weights = pyro.sample("weights", dist.Dirichlet(torch.ones(3)))
        scale = pyro.sample("scale", dist.LogNormal(0.0, 2.0))
        with pyro.plate("components", 3):
            locs = pyro.sample("locs", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("x", dist.Normal(locs[pyro.sample("which", dist.Categorical(weights))], scale), obs=x)

    guide = autoguide.AutoDelta(poutine.block(model, hide=["which"]))
    return Program(model, guide, Adam({"lr": 0.05}), TraceEnum_ELBO(max_plate_nesting=1), lambda step: (x,))


def topics(width):
    """Latent Dirichlet allocation, with an amortized guide and each word's topic summed out."""
    words, predictor = torch.randint(200, (32, 500)), mlp(200, width // 4, 8)

    def model():
        with pyro.plate("topics", 8):
            vocabulary = pyro.sample("vocabulary", dist.Dirichlet(torch.full((200,), 0.5)))
        with pyro.plate("documents", 500) as rows:
            shares = pyro.sample("shares", dist.Dirichlet(torch.ones(8)))
            with pyro.plate("words", 32):
                topic = pyro.sample("topic", dist.Categorical(shares), infer={"enumerate": "parallel"})
                pyro.sample("word", dist.Categorical(vocabulary[topic]), obs=words[:, rows])

    def guide():
        counts = pyro.param("counts", lambda: torch.ones(8, 200), constraint=constraints.greater_than(0.5))
        with pyro.plate("topics", 8):
            pyro.sample("vocabulary", dist.Dirichlet(counts))
        with pyro.plate("documents", 500, subsample_size=32) as rows:
            bag = torch.zeros(200, 32).scatter_add(0, words[:, rows], torch.ones(32, 32))
            shares = pyro.module("predictor", predictor)(bag.T).softmax(-1)
            pyro.sample("shares", dist.Delta(shares, event_dim=1))

    return Program(model, guide, ClippedAdam({"lr": 0.01}), TraceEnum_ELBO(max_plate_nesting=2))


def hmm(width):
    """A hidden Markov model, on batches whose longest sequence has one of three lengths."""
    batches = [(binary(16, 10, 12), torch.randint(2, longest + 1, (16,)).clamp(max=longest)) for longest in (6, 8, 10)]

    def model(sequences, lengths):
        moves = pyro.sample("p_moves", dist.Dirichlet(4 * torch.eye(4) + 2).to_event(1))
        tones = pyro.sample("p_tones", dist.Beta(2.0, 6.0).expand([4, 12]).to_event(2))
        tone_plate, state = pyro.plate("tones", 12, dim=-1), 0
        with pyro.plate("sequences", len(sequences), dim=-2):
            for t in pyro.markov(range(lengths.max())):
                with poutine.mask(mask=(t < lengths).unsqueeze(-1)):
                    state = pyro.sample(f"x_{t}", dist.Categorical(moves[state]), infer={"enumerate": "parallel"})
                    with tone_plate:
                        pyro.sample(f"y_{t}", dist.Bernoulli(tones[state.squeeze(-1)]), obs=sequences[:, t])

    guide = autoguide.AutoDelta(poutine.block(model, expose_fn=lambda site: site["name"].startswith("p_")))
    return Program(
        model, guide, Adam({"lr": 0.05}), TraceEnum_ELBO(max_plate_nesting=2), lambda step: batches[step % 3]
    )


def _autoencoder(pixels, width, latents):
    encoder, decoder = mlp(pixels, width, 2 * latents), mlp(latents, width, pixels)

    def model(x):
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Normal(x.new_zeros(latents), x.new_ones(latents)).to_event(1))
            pyro.sample("x", dist.Bernoulli(logits=pyro.module("decoder", decoder)(z)).to_event(1), obs=x)

    def guide(x):
        loc, log_scale = pyro.module("encoder", encoder)(x).chunk(2, dim=-1)
        with pyro.plate("rows", len(x)):
            pyro.sample("z", dist.Normal(loc, log_scale.exp()).to_event(1))

    return model, guide


def vae(width):
    """784-400-50 at batch 128, at the full width."""
    pixels = round(1.96 * width)
    images = binary(10, 128, pixels)
    model, guide = _autoencoder(pixels, width, width // 8)
    return Program(model, guide, Adam({"lr": 1e-3}), Trace_ELBO(), lambda step: (images[step % 10],))


def importance_weighted(width):
    """A small VAE under `RenyiELBO`, with five particles."""
    images, loss = binary(10, 32, 64), RenyiELBO(num_particles=5, max_plate_nesting=1, vectorize_particles=True)
    return Program(*_autoencoder(64, width // 4, 8), Adam({"lr": 1e-3}), loss, lambda step: (images[step % 10],))


def semi_supervised(width):
    """The M2 model, on labelled and unlabelled batches in turn. The guide enumerates a missing label."""
    pixels, hidden = round(1.96 * width), width // 2
    images, labels = binary(10, 50, pixels), torch.eye(10)[torch.randint(10, (10, 50))]
    nets = nn.ModuleDict(
        {"y": mlp(pixels, hidden, 10), "z": mlp(pixels + 10, hidden, 40), "x": mlp(30, hidden, pixels)}
    )

    def joined(*parts):
        shape = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return torch.cat([part.expand(*shape, -1) for part in parts], -1)

    def model(x, y):
        pyro.module("nets", nets)
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Normal(x.new_zeros(20), 1.0).to_event(1))
            y = pyro.sample("y", dist.OneHotCategorical(logits=x.new_zeros(10)), obs=y)
            pyro.sample("x", dist.Bernoulli(logits=nets["x"](joined(z, y))).to_event(1), obs=x)

    @config_enumerate(expand=True)
    def guide(x, y):
        with pyro.plate("rows", len(x)):
            if y is None:
                y = pyro.sample("y", dist.OneHotCategorical(logits=nets["y"](x)))
            loc, log_scale = nets["z"](joined(x, y)).chunk(2, dim=-1)
            pyro.sample("z", dist.Normal(loc, log_scale.exp()).to_event(1))

    def arguments(step):
        return images[step % 10], None if step % 2 else labels[step % 10]

    loss = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False)
    return Program(model, guide, Adam({"lr": 1e-3}), loss, arguments)


def deep_markov(width):
    """A recurrent guide over packed sequences of two lengths, with an annealed KL."""
    hidden = width // 4

    class DeepMarkov(nn.Module):
        def __init__(self):
            super().__init__()
            self.emit, self.move, self.combine = mlp(16, hidden, 88), mlp(16, hidden, 32), mlp(16 + hidden, 32)
            self.rnn, self.start = nn.RNN(88, hidden, batch_first=True), nn.Parameter(torch.zeros(16))

        def model(self, x, lengths, anneal):
            pyro.module("dmm", self)
            z = self.start.expand(len(x), -1)
            with pyro.plate("sequences", len(x)):
                for t in range(x.size(1)):
                    with poutine.mask(mask=t < lengths):
                        z = self.draw(t, self.move(z), anneal)
                        pyro.sample(f"x_{t}", dist.Bernoulli(logits=self.emit(z)).to_event(1), obs=x[:, t])

        def guide(self, x, lengths, anneal):
            packed = nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True)
            summary, _ = nn.utils.rnn.pad_packed_sequence(self.rnn(packed)[0], batch_first=True)
            z = self.start.expand(len(x), -1)
            with pyro.plate("sequences", len(x)):
                for t in range(x.size(1)):
                    with poutine.mask(mask=t < lengths):
                        z = self.draw(t, self.combine(torch.cat([z, summary[:, t]], -1)), anneal)

        def draw(self, t, outputs, anneal):
            loc, raw_scale = outputs.chunk(2, dim=-1)
            with poutine.scale(scale=anneal):
                return pyro.sample(f"z_{t}", dist.Normal(loc, nn.functional.softplus(raw_scale)).to_event(1))

    dmm = DeepMarkov()
    batches = [(binary(20, longest, 88), torch.linspace(longest, 3, 20).long()) for longest in (6, 8)]

    def arguments(step):
        return *batches[step % 2], min(1.0, 0.2 + step / 500)

    return Program(dmm.model, dmm.guide, ClippedAdam({"lr": 1e-3, "weight_decay": 0.1}), Trace_ELBO(), arguments)


def flow_guide(width):
    """Neal's funnel, under an inverse autoregressive flow."""

    def model():
        log_scale = pyro.sample("log_scale", dist.Normal(0.0, 1.5))
        pyro.sample("x", dist.Normal(torch.zeros(5), log_scale.exp()).to_event(1))

    return Program(model, autoguide.AutoIAFNormal(model, num_transforms=2), Adam({"lr": 0.005}), Trace_ELBO())


def sparse_gp(width):
    """A variational GP with 20 inducing points, and a function as the loss."""
    x = 5 * torch.rand(200)
    y = torch.sin(3 * x) + 0.2 * torch.randn(200)
    kernel, points = gp.kernels.RBF(1, lengthscale=torch.tensor(0.3)), torch.linspace(0, 5, 20)
    process = gp.models.VariationalSparseGP(x, y, kernel, points, gp.likelihoods.Gaussian(), whiten=True, jitter=1e-4)
    return Program(process.model, process.guide, Adam({"lr": 0.01}), TraceMeanField_ELBO().differentiable_loss)


def discrete_latents(width):
    """Switches that are not reparameterised, so that the gradient is the score function's."""
    x, effects = torch.randn(50, 6), torch.randn(4, 6)

    def model():
        rate = pyro.sample("rate", dist.Beta(2.0, 2.0))
        with pyro.plate("rows", 50):
            on = pyro.sample("on", dist.Bernoulli(rate).expand([50, 4]).to_event(1))
            pyro.sample("x", dist.Normal(on @ effects, 1.0).to_event(1), obs=x)

    def guide():
        pyro.sample("rate", dist.Beta(*pyro.param("counts", torch.full((2,), 5.0), constraint=constraints.positive)))
        with pyro.plate("rows", 50):
            pyro.sample("on", dist.Bernoulli(logits=pyro.param("logits", torch.zeros(50, 4))).to_event(1))

    return Program(model, guide, Adam({"lr": 0.02}), pyro.infer.TraceGraph_ELBO())


PROGRAMS = [
    regression,
    hierarchical,
    mixture,
    topics,
    hmm,
    vae,
    importance_weighted,
    semi_supervised,
    deep_markov,
    flow_guide,
    sparse_gp,
    discrete_latents,
]
