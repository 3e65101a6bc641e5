"""Graphs that run in NumPy on fixed memory, against plain torch."""

import math
import random

import pytest
import torch
from torch.nn import functional

from pyro_tprior.compiled.backends import replay
from pyro_tprior.compiled.trace.recording import record
from pyro_tprior.compiled.trace.simplify import simplified

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# Each maps two square matrices to a third.
OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - b.t(),
    lambda a, b: a * b[:1] * a,
    lambda a, b: a / (2 + b.abs()[:, :1]),
    lambda a, b: torch.add(a, b, alpha=3),
    lambda a, b: 1 - a.tanh().sinh() ** 2,
    lambda a, b: a.asinh() + b.abs().log1p(),
    lambda a, b: torch.where(a > b, a, 0),
    lambda a, b: torch.where((a >= 0) & ~b.isnan(), b, a.t()),
    lambda a, b: torch.where(a < 0, 0, a.sqrt()),
    lambda a, b: torch.where(a > 0, a.log(), 0),
    lambda a, b: a.clone().mul_(b).exp_().clamp_(max=3),
    lambda a, b: torch.mul(a, b, out=torch.empty_like(a)),
    lambda a, b: a.tanh() @ b.tanh().t() / len(a),
    lambda a, b: functional.linear(a.tanh(), b.tanh(), b[0]) / len(a),
    lambda a, b: torch.cat([a[:, 1:], b[:, :0], b[:, :1]], 1),
    lambda a, b: torch.stack([a, b], 1).sum(1),
    lambda a, b: a + b.sum(0) / len(b) + b.sum(1, keepdim=True) / len(b),
    lambda a, b: (a.double() * b.sum().double().tanh() + (b > 0)).float(),
    lambda a, b: a.index_select(0, torch.arange(len(a)).flip(0)) * b[0, 0].double(),
    lambda a, b: a.max(1, keepdim=True).values + functional.logsigmoid(b),
    lambda a, b: a + torch.randn_like(b) * torch.empty_like(a).uniform_(),
    lambda a, b: torch.zeros_like(a).index_add_(0, torch.zeros(len(a), dtype=torch.long), b) / len(a),
    lambda a, b: torch.ops.aten.slice_backward(a[1:], a.shape, 0, 1, len(a), 1),
    lambda a, b: _written_through_a_view(a + 1, b),
]
# These have quicker forms of their own, and meet infinities and NaN too.
COMPOSITES = [
    lambda x: torch.where(x[0] > 0, x, 0),
    lambda x: torch.where(x > 0, x[0, 0, 0], 0),
    lambda x: torch.where(x > 0, x, 1),
    lambda x: x.logsumexp(0),
    lambda x: x.logsumexp(0, keepdim=True),
    lambda x: functional.softplus(x[..., :4], 2, 5),
    lambda x: functional.layer_norm(x, (7,)),
    lambda x: torch.cat(torch.native_layer_norm(1e-3 * x[:, 2:], (7,), None, None, 1e-5), -1),
    lambda x: torch.ops.aten.slice_backward(x, (3, 9, 7), -2, 1, 2**63 - 1, 2),
    lambda x: 2 - x,
]


def _written_through_a_view(a, b):
    row = a[0]
    a.add_(b)
    return row * a


@pytest.mark.parametrize("operation", COMPOSITES)
def test_composites(operation):
    x = 30 * torch.randn(3, 4, 7)
    x[:, 1, 0], x[0, 1, 1], x[1, 1, 2], x[2, 1, 3] = -math.inf, math.inf, math.nan, -math.inf
    x[:, 2] = 5.0
    result = torch.empty_like(expected := operation(x))
    graph = record(lambda given: [result.copy_(operation(*given)), 0.0][1], [torch.randn_like(x)], [], False).graph
    replay.on_cpu(simplified(graph, folds=True))([x])
    torch.testing.assert_close(result, expected, rtol=1e-5, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_gives_in_buffers_what_torch_gives(seed):
    rng, size = random.Random(seed), [2, 5, 30, 190][seed % 4]
    program = [(rng.choice(OPERATIONS), rng.randrange(count), rng.randrange(count)) for count in range(2, 16)]
    weight, results = torch.randn(size, size), torch.zeros(4, size, size)

    def function(arguments):
        values = [*arguments, weight]
        for operation, first, second in program:
            values.append(operation(values[first], values[second]))
        results.copy_(torch.stack(values[-4:]))
        return 0.0

    graph = record(function, [torch.randn(size, size)], [], validates=False).graph
    replayed = replay.on_cpu(simplified(graph, folds=seed % 3 > 0))
    for call in range(2):
        x, outcomes = torch.randn(size, size), []
        weight.normal_()
        for run in (function, replayed):
            torch.manual_seed(call)
            run([x])
            outcomes.append(results.clone())
        # A comparison of two nearly equal numbers may fall either way.
        assert torch.isclose(*outcomes, rtol=1e-3, atol=1e-4, equal_nan=True).float().mean() > 0.999
