"""Matrix products through oneDNN."""

import torch

from pyro_tprior.compiled.backends import matmul


def test_fast_products_keep_float32s_precision_and_torchs_setting():
    left, right, before = torch.randn(300, 200), torch.randn(200, 100), torch.backends.mkldnn.matmul.fp32_precision
    with matmul.fast_products():
        product = left @ right
    torch.testing.assert_close(product.double(), left.double() @ right.double(), rtol=0, atol=2e-4)
    assert torch.backends.mkldnn.matmul.fp32_precision == before
