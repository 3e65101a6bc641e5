"""The forms of operators that Inductor gets, against torch's own."""

import math

import pyro
import pytest
import torch
from torch.nn import functional

import pyro_tprior as tp
from pyro_tprior.compiled.backends import lowering

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_the_inlined_cross_entropy_is_torchs():
    logits, target = (torch.cat([10 * torch.randn(5000), torch.tensor([0, -200.0, 200.0])]), torch.rand(5003).round())
    expected = functional.binary_cross_entropy_with_logits(logits.double(), target.double(), reduction="none")
    torch.testing.assert_close(lowering._cross_entropy(logits, target).double(), expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("fillers", [(), (2.0,), (-math.inf, 1.0), (0.0, 0.0, 0.0), (math.inf, 5.0, -math.inf)])
def test_the_inlined_nan_to_num_is_torchs(fillers):
    values = torch.tensor([math.nan, math.inf, -math.inf, 1.5])
    assert torch.equal(lowering._nan_to_num(values, *fillers), values.nan_to_num(*fillers))


def test_a_fused_gradient_is_laid_out_like_its_weight():
    x, layer = torch.randn(32, 3), torch.nn.Linear(3, 20)

    def model():
        pyro.factor("fit", -pyro.module("layer", layer)(x).square().sum())

    class Spy(pyro.optim.PyroOptim):
        def apply_gradients(self, params, grads):
            self.grads = dict(zip(params, grads))

    svi = tp.CompiledSVI(model, lambda: None, Spy(torch.optim.SGD, {"lr": 0}), pyro.infer.Trace_ELBO(), fuse_after=0)
    for _ in range(3):
        svi.step()
    assert svi.optim.grads[layer.weight].is_contiguous()
    torch.testing.assert_close(svi.optim.grads[layer.weight], 2 * layer(x).t() @ x)
