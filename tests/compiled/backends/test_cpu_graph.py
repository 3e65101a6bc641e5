"""Compiled code, repeated on the same memory."""

import pytest
import torch

from pyro_tprior.compiled.backends import replay
from pyro_tprior.compiled.backends.cpu_graph import CpuGraph, capturable
from pyro_tprior.compiled.trace.recording import record
from pyro_tprior.compiled.trace.simplify import simplified


def test_a_cpu_graph_repeats_operators_and_kernels_and_draws_anew():
    @capturable
    def double(tensor):
        tensor.numpy()[:] *= 2

    def function(x, total):
        values, order = (x.t().reshape(-1) + torch.rand(6)).sort()
        double(values)
        total += values[:3]
        return values, order

    graph = CpuGraph(function, [torch.zeros(2, 3), torch.zeros(3)], written=[1])
    for seed in range(3):
        x, outcomes = torch.randn(2, 3), []
        for run in (function, graph):
            torch.manual_seed(seed)
            total = torch.ones(3)
            outcomes.append([*run(x, total), total])
        torch.testing.assert_close(*outcomes, rtol=0, atol=0)


def test_a_cpu_graph_refuses_code_that_reads_a_value():
    with pytest.raises(RuntimeError, match="cannot be repeated"):
        CpuGraph(lambda x: x * x.sum().item(), [torch.ones(2)], written=[])


def test_a_compiled_graph_takes_expanded_and_strided_arguments():
    result = torch.zeros(4, 3)

    def arguments():
        return [torch.randn(3).expand(4, 3), torch.randn(4, 6)[:, ::2]]

    def function(pair):
        result.copy_(pair[0].exp() * pair[1])
        return 0.0

    example = arguments()
    graph = simplified(record(function, example, [], validates=False).graph, folds=False)
    graph.outputs.clear()
    left, right = arguments()
    replay.fused_on_cpu(graph, example)([left, right])
    torch.testing.assert_close(result, left.exp() * right)
