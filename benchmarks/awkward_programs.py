"""Programs on which a recording is costly or seldom fits again, so that `CompiledSVI` has to know when to stop.

Each function gives a `Program`, as in programs.py.
"""

import math

import pyro
import pyro.distributions as dist
import torch
from programs import Program, binary, mlp, regression
from pyro import poutine
from pyro.infer import Trace_ELBO, TraceEnum_ELBO, autoguide
from pyro.optim import Adam, ClippedAdam
from torch import nn

_LONGEST, _TONES = 30, 24


def _melodies():
    """Sequences, most of them short, so that a batch's longest differs from step to step."""
    return binary(200, _LONGEST, _TONES), 3 + ((_LONGEST - 2) * torch.rand(200) ** 4).long()


def ragged_hmm(width):
    """It subsamples sequences, and loops to the longest that it drew."""
    sequences, lengths = _melodies()

    def model():
        moves = pyro.sample("p_moves", dist.Dirichlet(4 * torch.eye(4) + 2).to_event(1))
        tones = pyro.sample("p_tones", dist.Beta(2.0, 6.0).expand([4, _TONES]).to_event(2))
        with pyro.plate("sequences", len(sequences), subsample_size=4) as batch:
            state = 0
            for t in pyro.markov(range(lengths[batch].max())):
                with poutine.mask(mask=t < lengths[batch]):
                    state = pyro.sample(f"x_{t}", dist.Categorical(moves[state]), infer={"enumerate": "parallel"})
                    pyro.sample(f"y_{t}", dist.Bernoulli(tones[state]).to_event(1), obs=sequences[batch, t])

    guide = autoguide.AutoDelta(poutine.block(model, expose_fn=lambda site: site["name"].startswith("p_")))
    return Program(model, guide, Adam({"lr": 0.05}), TraceEnum_ELBO(max_plate_nesting=1))


def ragged_deep_markov(width, flows=0):
    """Each batch is cut to its longest sequence."""
    (sequences, lengths), hidden = _melodies(), width // 4
    nets = nn.ModuleList([mlp(16, hidden, _TONES), mlp(16, hidden, 32), mlp(16 + hidden, 32)])
    (emit, move, combine), rnn = nets, nn.RNN(_TONES, hidden, batch_first=True)
    transforms = [dist.transforms.affine_autoregressive(16, [hidden + 16]) for _ in range(flows)]
    nets.extend([rnn, *transforms])

    def normal(outputs):
        loc, raw_scale = outputs.chunk(2, dim=-1)
        return dist.Normal(loc, nn.functional.softplus(raw_scale) + 0.01).to_event(1)

    def model(x, lengths):
        pyro.module("nets", nets)
        z = x.new_zeros(len(x), 16)
        with pyro.plate("sequences", len(x)):
            for t in range(x.size(1)):
                with poutine.mask(mask=t < lengths):
                    z = pyro.sample(f"z_{t}", normal(move(z)))
                    pyro.sample(f"x_{t}", dist.Bernoulli(logits=emit(z)).to_event(1), obs=x[:, t])

    def guide(x, lengths):
        summary, z = rnn(x)[0], x.new_zeros(len(x), 16)
        with pyro.plate("sequences", len(x)):
            for t in range(x.size(1)):
                posterior = normal(combine(torch.cat([z.tanh(), summary[:, t]], -1)))
                with poutine.mask(mask=t < lengths):
                    z = pyro.sample(f"z_{t}", dist.TransformedDistribution(posterior, transforms))

    def arguments(step):
        batch = torch.randint(len(sequences), (4,))
        return sequences[batch, : lengths[batch].max()], lengths[batch]

    return Program(model, guide, ClippedAdam({"lr": 1e-4}), Trace_ELBO(), arguments)


def ragged_deep_markov_with_a_flow(width):
    """Each use of the flow makes masked copies of its weights, and their gradients."""
    return ragged_deep_markov(width, flows=1)


def indexed_by_a_sampled_class(width):
    points = torch.randn(8)

    def model():
        centres = pyro.param("centres", torch.tensor([-1.0, 0.0, 1.0]))
        for i in pyro.plate("points", len(points)):
            which = pyro.sample(f"which_{i}", dist.Categorical(torch.ones(3)))
            pyro.sample(f"x_{i}", dist.Normal(centres[which], 1.0), obs=points[i])

    def guide():
        logits = pyro.param("logits", torch.zeros(len(points), 3))
        for i in pyro.plate("points", len(points)):
            pyro.sample(f"which_{i}", dist.Categorical(logits=logits[i]))

    return Program(model, guide, Adam({"lr": 0.02}), Trace_ELBO())


def covariance_written_out(width):
    correlation = torch.tensor(0.6)

    def model():
        covariance = torch.tensor([[1, correlation], [correlation, 1]])
        pyro.sample("z", dist.MultivariateNormal(torch.zeros(2), covariance))

    return Program(model, autoguide.AutoNormal(model), Adam({"lr": 0.02}), Trace_ELBO())


def branches_on_many_draws(width):
    """Python chooses by each of twelve coins, so that hardly two steps take the same path."""

    def model():
        for i in range(12):
            heads = pyro.sample(f"coin_{i}", dist.Bernoulli(0.5))
            pyro.sample(f"x_{i}", dist.Normal(0.0, 1.0 if heads else 1.1), obs=torch.tensor(1.0))

    def guide():
        for i, logit in enumerate(pyro.param("logits", torch.zeros(12))):
            pyro.sample(f"coin_{i}", dist.Bernoulli(logits=logit))

    return Program(model, guide, Adam({"lr": 0.001}), Trace_ELBO())


def appends_to_a_list(width):
    program, calls = regression(width), []
    return program._replace(model=lambda x, y: calls.append(len(x)) or program.model(x, y))


def needs_a_changing_number(width):
    """`math.sqrt` takes only a real number."""
    program, settings = regression(width), {}

    def model(x, y):
        with poutine.scale(scale=math.sqrt(settings["weight"])):
            program.model(x, y)

    def arguments(step):
        settings["weight"] = 1 + step / 1000
        return program.arguments(step)

    return program._replace(model=model, arguments=arguments)


def fifty_batch_sizes(width):
    program = regression(width)
    return program._replace(arguments=lambda step: tuple(each[: 20 + step % 50] for each in program.arguments(step)))


AWKWARD = [
    ragged_hmm,
    ragged_deep_markov,
    ragged_deep_markov_with_a_flow,
    indexed_by_a_sampled_class,
    covariance_written_out,
    branches_on_many_draws,
    appends_to_a_list,
    needs_a_changing_number,
    fifty_batch_sizes,
]
