"""The integral of quadrature.py for many t's of one dimension, with its gradient summed in the same pass.

Autograd would keep a dozen tensors of (elements, nodes) and go through them all again. Here nothing is kept but
three derivatives, and large inputs take their nodes a few at a time, so that the work stays in the cache.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from . import quadrature, standard_t
from .quadrature import Rule

# Below this many elements, autograd is quick enough, and it also serves `torch.func`.
MIN_ELEMENTS = 256
# From this many on, the CPU looks at the values, and gives all the elements the same nodes.
SHARED_FROM = 2**15
# The part of the integral that may be cut off, and the spacing in log s that suits a normal's tail.
_SHARED_ACCURACY = {torch.float32: (1e-6, 0.75), torch.float64: (1e-11, 0.43)}
_SERIES_FROM = 2e3  # Past this df, the entropy's slope is a difference of nearly equal terms.
_NODES_STEP = 4  # A replayed step is recorded anew for each count.
_CPU_BLOCK, _GPU_BLOCK = 2**19, 2**24  # In elements times nodes.


def expected_log1p(a: Tensor, offset: Tensor, trace: Tensor, b: Tensor, rule: Rule, is_normal: bool) -> Tensor:
    """E log(1 + z²/b) for each z ~ t(a, ±√offset, trace). `is_normal` says that `a` stands for infinity."""
    return _Integral.apply(a, offset / b, trace * (a / b), b.detach(), rule, is_normal)


def may_read(elements: Tensor) -> bool:
    """Whether they are so many, and so near, that a look at values pays."""
    return elements.is_cpu and elements.numel() >= SHARED_FROM


def entropy(df: Tensor) -> Tensor:
    """That of `standard_t`, for one dimension, without the dozens of tensors that autograd would keep."""
    return _Entropy.apply(df)


class _Entropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, df: Tensor) -> Tensor:
        ctx.save_for_backward(df)
        return standard_t.entropy(df, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        (df,) = ctx.saved_tensors
        a = standard_t.in_float64(df)
        inverse = a.reciprocal()
        exact = torch.addcmul(inverse, a + 1, torch.polygamma(1, (a + 1) / 2) - torch.polygamma(1, a / 2), value=0.5)
        series = inverse.square() * ((inverse - 1) * inverse / 2 - 1)
        return (gradient * torch.where(a > _SERIES_FROM, series, exact / 2)).to(df)


class _Integral(torch.autograd.Function):
    """Takes a, m = μ²/b and λ = σ² a/b. b only helps to place the nodes."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, m: Tensor, stretch: Tensor, b: Tensor, rule: Rule, is_normal: bool) -> Tensor:
        value, *slopes = _integrate(a, m, stretch, b, rule, is_normal, ctx.needs_input_grad[:3])
        ctx.save_for_backward(a, m, stretch, b, *slopes)
        ctx.rule = rule
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:  # type: ignore[override]
        a, m, stretch, b, *slopes = ctx.saved_tensors
        if torch.is_grad_enabled():  # A second derivative needs the first as a function of the inputs.
            return *_differentiable_gradients(gradient, [a, m, stretch], b, ctx.rule), None, None, None
        return *(None if slope is None else gradient * slope for slope in slopes), None, None, None


def _integrate(
    a: Tensor, m: Tensor, stretch: Tensor, b: Tensor, rule: Rule, is_normal: bool, needed: tuple[bool, ...]
) -> list[Any]:
    """The integral, then its derivative in each of a, m and λ that is `needed`."""
    spread = m + stretch / a
    shape, minus_half = spread.shape, a / -2
    tables = _shared_tables(a, b, spread, rule) if may_read(spread) else _own_tables(a, b, spread, rule)
    sums: dict[str, Tensor] = {}

    def add(name: str, first: Tensor, second: Tensor) -> None:
        if name not in sums:
            sums[name] = first * second
        else:
            sums[name][: len(first)].addcmul_(first, second)

    weight = x = exponent = q = log_q = kept = None  # Each block writes over the last: fresh pages are slow.
    for s, pull, node_weight, log_grown in tables:
        if x is not None and len(x) != len(s):
            weight = x = exponent = q = log_q = kept = None
        weight = torch.mul(log_grown, minus_half, out=weight).exp_().mul_(node_weight)
        x = torch.mul(stretch.expand(shape), s, out=x)
        exponent = torch.log1p(x, out=exponent)
        inverse = x.add_(1).reciprocal_()
        # For a normal, a log(1 + q) is just a q.
        q = torch.mul(inverse, m, out=q).mul_(pull * a if is_normal else pull)
        log_q = q if is_normal else torch.log1p(q, out=log_q)
        decay = (exponent.add_(q) if is_normal else exponent.addcmul_(log_q, a)).mul_(-0.5).expm1_()
        add("value", decay, weight)
        if not any(needed):
            continue
        kept = torch.addcmul(weight, decay, weight, out=kept)
        if needed[0]:
            add("a", decay, weight.mul_(log_grown))
            add("a", kept, log_q)
        kept.mul_(inverse)
        add("stretch", kept, s)
        if not is_normal:
            kept.div_(q + 1)
        add("m", kept, pull)
        add("coupling", kept.mul_(q), s)
    total = {name: each.sum(0) if len(each) > 1 else each[0] for name, each in sums.items()}
    return [
        -total["value"],
        total["a"] / 2 if needed[0] else None,
        total["m"] * -minus_half if needed[1] else None,
        (total["stretch"] - total["coupling"] * (1 if is_normal else a)) / 2 if needed[2] else None,
    ]


def _table(s: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
    """At these nodes: s, s/(1+s), the weight, and log(1+s)."""
    return s, s / (1 + s), weights, torch.log1p(s)


def _own_tables(a: Tensor, b: Tensor, spread: Tensor, rule: Rule) -> Iterator[tuple[Tensor, ...]]:
    """A window for each element, a block of nodes at a time."""
    window = quadrature.choose_window(a, b, spread, rule)
    indices = torch.arange(rule.nodes, dtype=a.dtype, device=a.device).view(-1, *[1] * spread.dim())
    block = max(1, (_CPU_BLOCK if a.is_cpu else _GPU_BLOCK) // spread.numel())
    return (_table(*quadrature.nodes(window, part, rule.nodes)) for part in indices.split(block))


def _shared_tables(a: Tensor, b: Tensor, spread: Tensor, rule: Rule) -> Iterator[tuple[Tensor, ...]]:
    """One window for all the elements, and as many nodes as the most extreme of them need, one at a time."""
    a, b, spread = (each.nan_to_num(1.0, 1.0) for each in (a, b, spread))  # A bad element must not spoil the rest.
    low, high = a.amin(), a.amax()
    tail, spacing = _SHARED_ACCURACY[rule.dtype]
    widest = ((1 + spread.amax()) * (high / low)).clamp(max=torch.finfo(a.dtype).max)
    window = quadrature.choose_window(low, b.amax(), widest - 1, rule._replace(tail=tail))
    window = quadrature.narrowed(window, (10 * tail) ** (1 / 3) * low.clamp(max=1))  # Merging errs by its cube.
    # The integrand is smoother for a heavy tail than for a normal one, but below df 3 it reaches much further.
    stride = spacing * (1 + (low / 3).clamp(max=1).square() / (1 + high / 6)) * (low / 2).clamp(max=1) ** 0.25
    needed = quadrature.span(window) / stride + 1
    count = _NODES_STEP * int((needed / _NODES_STEP).nan_to_num(1.0).clamp(3, 128).ceil().long())
    table = _table(*quadrature.merged_nodes(window, count))
    return zip(*(each.view(-1, *[1] * spread.dim()).split(1) for each in table))


def _differentiable_gradients(gradient: Tensor, inputs: list[Tensor], b: Tensor, rule: Rule) -> list[Tensor | None]:
    inputs = [each.view_as(each) for each in inputs]  # λ depends on a, but each is owed only its own part.
    a, m, stretch = (each.unsqueeze(-1) for each in inputs)

    def resolvent(s: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        return torch.log1p(stretch * s), m / (1 + stretch * s)

    value = quadrature.expected_log1p(inputs[0], b, (m + stretch / a).squeeze(-1) * b, resolvent, rule)
    found = iter(
        torch.autograd.grad(value, [each for each in inputs if each.requires_grad], gradient, create_graph=True)
    )
    return [next(found) if each.requires_grad else None for each in inputs]
