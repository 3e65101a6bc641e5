"""Keeps a large layer's gradient as its two thin factors, so that it never has to pass through main memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, fx

from .matmul import product, product_operator
from .recorder import has_effect

_MIN_ELEMENTS, _MAX_BATCH, _BLOCK_ELEMENTS = 2**21, 128, 3 * 2**18


class Factored(NamedTuple):
    """The gradient `left @ right`."""

    left: Tensor
    right: Tensor

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Rows of the product, few enough at a time to stay in the cache."""
        left, count = self.left.contiguous(), max(1, _BLOCK_ELEMENTS // self.right.size(1))
        for start in range(0, len(left), count):
            rows = slice(start, start + count)
            yield rows, product(None, left[rows], self.right, False)


Gradient = Tensor | Factored


def dense(grad: Gradient) -> Tensor:
    return product(None, grad.left, grad.right, False) if isinstance(grad, Factored) else grad


def joint_norm(grads: Sequence[Gradient]) -> Tensor:
    squares = [
        ((grad.left.t() @ grad.left) * product(None, grad.right, grad.right.t(), False)).sum().abs()
        if isinstance(grad, Factored)
        else (flat := grad.reshape(-1)) @ flat
        for grad in grads
    ]
    return torch.stack(squares).sum().sqrt()


def factor_outputs(graph: fx.Graph) -> Callable[[Sequence[Tensor]], Sequence[Gradient]]:
    """Make the graph give such gradients' factors. The function that is returned pairs them up again."""
    *_, output = graph.nodes
    groups = [_factors(node) or (node,) for node in output.args[0]]
    if all(len(group) == 1 for group in groups):
        return lambda flat: flat
    output.args = ([node for group in groups for node in group],)
    graph.eliminate_dead_code(has_effect)
    paired = [len(group) == 2 for group in groups]

    def pair_up(flat: Sequence[Tensor]) -> Sequence[Gradient]:
        supply = iter(flat)
        return [Factored(next(supply), next(supply)) if is_pair else next(supply) for is_pair in paired]

    return pair_up


def _factors(node: fx.Node) -> tuple[fx.Node, ...]:
    layout = node.meta["layout"]
    while node.target is torch.ops.aten.t.default:
        (node,) = node.all_input_nodes
    if (
        node.meta.get("layout") != layout
        or layout.shape.numel() < _MIN_ELEMENTS
        or node.target is not product_operator()
    ):
        return ()
    bias, _, _, try_sparse = node.args
    factors = tuple(node.all_input_nodes)
    if bias is not None or try_sparse or len(factors) != 2 or factors[1].meta["layout"].shape[0] > _MAX_BATCH:
        return ()
    # The factors are multiplied later, while the optimiser is changing the weights.
    owned = {
        each.meta["storage"] for each in node.graph.nodes if each.op == "placeholder" and not each.meta["argument"]
    }
    owned |= {stored for each in node.graph.nodes for stored in each.meta.get("writes") or ()}
    return () if any(each.meta["storage"] in owned for each in (node, *factors)) else factors
