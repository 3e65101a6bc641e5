"""Muon's step against its definition on the singular values."""

import pytest
import torch

from pyro_tprior.training.optimizer import _muon


@pytest.mark.parametrize("shape", [(5, 9), (9, 5), (6, 6)])
def test_muon_maps_each_singular_value_by_its_polynomial(shape):
    grad, weight = torch.randn(shape, dtype=torch.float64), torch.zeros(shape, dtype=torch.float64)
    left, values, right = torch.linalg.svd(grad / grad.norm(), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    _muon(weight, grad, torch.zeros_like(grad), {"lr": torch.tensor(0.5), "weight_decay": 0.0})
    torch.testing.assert_close(weight, -0.1 * max(shape) ** 0.5 * (left * values) @ right, atol=1e-6, rtol=1e-6)
