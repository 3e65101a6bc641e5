"""The full-covariance KL as a fused step computes it."""

import pyro.distributions as dist
import pytest
import torch
from torch.distributions import kl_divergence

from pyro_tprior.distributions import DiagMultivariateStudentT as DiagT
from pyro_tprior.distributions import tridiagonal

ROWS = 40


def spread(*shape):
    return (3 * torch.randn(shape)).exp()


def row_by_row(loc, below, ones):
    scales = spread(*ones.shape)
    return loc, 0.3 * below * scales[..., None], scales


# Each maps a normal location, a normal strict triangle and a diagonal of ones to a case.
CASES = {
    "ordinary": lambda loc, below, ones: (loc, 0.05 * below, torch.rand_like(ones) + 0.01),
    "the identity": lambda loc, below, ones: (loc, 0 * below, ones),
    "diagonal, at the origin": lambda loc, below, ones: (0 * loc, 0 * below, torch.rand_like(ones) + 0.1),
    "nearly diagonal": lambda loc, below, ones: (1e-20 * loc, 1e-20 * below, 2 * ones),
    "nearly singular": lambda loc, below, ones: (loc, below, 1e-4 * ones),
    "nearly of rank one": lambda loc, below, ones: (loc, below * (torch.arange(loc.size(1)) == 0), 1e-4 * ones),
    "tiny": lambda loc, below, ones: (loc, 1e-6 * below, 1e-4 * ones),
    "entries of all sizes": lambda *parts: [part * spread(*part.shape) for part in parts],
    "rows of all sizes": row_by_row,
}


@pytest.fixture(autouse=True)
def no_eigh_in_float32(monkeypatch):
    eigh = torch.linalg.eigh
    monkeypatch.setattr(torch.linalg, "eigh", lambda x: eigh(x) if x.dtype == torch.float64 else pytest.fail("eigh"))
    with tridiagonal.for_a_compiler():
        yield


def kl_and_gradients(*inputs, dtype):
    df, loc, below, diagonal = inputs = [each.detach().to(dtype).requires_grad_() for each in inputs]
    q = dist.MultivariateStudentT(df + 1, loc, below.tril(-1) + diagonal.diag_embed(), validate_args=False)
    kl = kl_divergence(q, DiagT(df, loc.new_zeros(loc.size(-1)), 1.0))
    return [each.double() for each in (kl, *torch.autograd.grad(kl.sum(), inputs))]


@pytest.mark.parametrize("dim", [3, 11, 32])
@pytest.mark.parametrize("case", CASES)
def test_it_gives_what_eigh_gives_in_float64(case, dim):
    df = torch.tensor([1.1, 2.1, 8, 100, 1000]).repeat(ROWS // 5)
    parts = CASES[case](torch.randn(ROWS, dim), torch.randn(ROWS, dim, dim).tril(-1), torch.ones(ROWS, dim))
    ours, exact = (kl_and_gradients(df, *parts, dtype=dtype) for dtype in (torch.float32, torch.float64))
    for got, wanted, tolerance in zip(ours, exact, [1e-4, 2e-4, 2e-3, 2e-3, 2e-3]):
        error, size = (each.reshape(ROWS, -1).norm(dim=1) for each in (got - wanted, wanted))
        assert (error <= tolerance * size.clamp(min=1)).all()


def test_a_published_value():
    """From the R package multvardiv."""
    a = torch.tensor([[1, 0.6, 0.2], [0.6, 1, 0.3], [0.2, 0.3, 1]])
    b = torch.tensor([[1, 0.3, 0.1], [0.3, 1, 0.4], [0.1, 0.4, 1]])
    q, p = (dist.MultivariateStudentT(df, torch.zeros(3), torch.linalg.cholesky(s)) for df, s in ((2, 2 * a), (4, b)))
    assert kl_divergence(q, p).item() == pytest.approx(0.3979439491689158, abs=1e-5)


def test_batches_broadcast():
    inputs = torch.tensor([[[3.0]], [[9.0]]]), torch.randn(5, 1, 4), torch.randn(3, 4, 4), torch.rand(4) + 0.5
    ours, exact = (kl_and_gradients(*inputs, dtype=dtype) for dtype in (torch.float32, torch.float64))
    assert ours[0].shape == (2, 5, 3)
    torch.testing.assert_close(ours, exact, rtol=1e-4, atol=1e-4)


def test_scales_that_have_blown_up_give_no_nan():
    parts = 1e8 * torch.randn(ROWS, 32), 1e7 * torch.randn(ROWS, 32, 32), torch.full((ROWS, 32), 1e8)
    assert all(each.isfinite().all() for each in kl_and_gradients(torch.tensor(2.1), *parts, dtype=torch.float32))
