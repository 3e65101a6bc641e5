"""Matrix products through oneDNN."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from pyro_tprior import _internals as internals
from pyro_tprior.compiled import fast_products
from pyro_tprior.compiled.backends import matmul, replay
from pyro_tprior.compiled.trace.recording import record

pytestmark = pytest.mark.skipif(not internals.onednn_linear(), reason="this CPU keeps torch's default products")


@pytest.fixture
def calls(monkeypatch):
    """torch's precision setting at each call of oneDNN."""
    seen, linear = [], internals.onednn_linear()

    def spy(*operands):
        seen.append(torch.backends.mkldnn.matmul.fp32_precision)
        return linear(*operands)

    monkeypatch.setattr(internals, "onednn_linear", lambda: spy)
    return seen


def assert_float32_close(actual, expected):
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=2e-4)


LAYOUTS = [
    lambda rows, columns: torch.randn(rows, columns),
    lambda rows, columns: torch.randn(columns, rows).t(),
    lambda rows, columns: torch.randn(rows + 1, 2 * columns)[1:, ::2],
    lambda rows, columns: torch.randn(columns).expand(rows, columns),
]


@pytest.mark.parametrize("make_left", LAYOUTS)
@pytest.mark.parametrize("make_right", LAYOUTS)
def test_a_product_of_any_layouts_keeps_float32s_precision(make_left, make_right):
    left, right = make_left(30, 200), make_right(200, 10)
    exact = left.double() @ right.double()
    assert_float32_close(matmul.product(left, right), exact)
    assert_float32_close(matmul.product(left.expand(2, -1, -1), torch.stack([right, -right]))[1], -exact)
    for bias in (torch.randn(10), torch.randn(20)[::2], torch.randn(1), torch.randn(30, 1), torch.randn(30, 10)):
        assert_float32_close(matmul.product(bias, left, right), exact + bias)


@pytest.mark.parametrize("build", [lambda graph, _: replay.on_cpu(graph), replay.fused_on_cpu])
def test_a_graph_calls_onednn_and_touches_no_setting(build, calls):
    weight, bias, result = torch.randn(200, 100), torch.randn(100), torch.zeros(300, 100)

    def function(arguments):
        result.copy_(torch.addmm(bias, *arguments, weight) + torch.addmm(bias, *arguments, weight, beta=2, alpha=0.5))
        return 0.0

    example, x = [torch.randn(300, 200)], torch.randn(300, 200)
    graph = record(function, example, [], validates=False).graph
    graph.outputs.clear()
    build(graph, example)([x])
    assert_float32_close(result, 1.5 * x.double() @ weight.double() + 3 * bias)
    assert set(calls) == {torch.backends.mkldnn.matmul.fp32_precision}


def test_a_products_views_and_arrays_see_its_result():
    left, right = torch.randn(30, 200), torch.randn(200, 10)
    for show in (lambda out: out[1:].t(), lambda out: out.numpy()[1:].T):
        for out in (torch.zeros(30, 10), torch.zeros(10, 30).t(), torch.zeros(31, 10)[1:]):
            shown = show(out)
            matmul.product_into(out, left, right)
            assert_float32_close(torch.as_tensor(shown), (left.double() @ right.double())[1:].t())


@pytest.mark.parametrize("bias", [True, False])
def test_fast_products_take_only_this_threads_large_layers(bias, calls):
    layer, x = nn.Linear(200, 100, bias), torch.randn(3, 100, 200, requires_grad=True)
    with fast_products(), ThreadPoolExecutor(1) as other:
        layer(x[0, :2]), other.submit(layer, x).result()
        assert not calls
        output = layer(x)
        (slope,) = torch.autograd.grad(output.sin().sum(), x)
    assert calls == [torch.backends.mkldnn.matmul.fp32_precision] * 2
    exact = layer.double()(x.double())
    assert_float32_close(output, exact)
    assert_float32_close(slope, exact.cos() @ layer.weight)
