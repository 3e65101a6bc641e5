"""Rewrites of a recorded graph that leave its results as they were."""

from operator import getitem

import torch
from torch import Tensor, fx

aten = torch.ops.aten

# These take the same arguments as their operators, and are quicker to call.
_BINDINGS = {
    aten.add.Tensor: torch.add,
    aten.sub.Tensor: torch.sub,
    aten.mul.Tensor: torch.mul,
    aten.mul.Scalar: torch.mul,
    aten.div.Tensor: torch.div,
    aten.div.Scalar: torch.div,
    aten.add.Scalar: torch.add,
    aten.neg.default: torch.neg,
    aten.exp.default: torch.exp,
    aten.log.default: torch.log,
    aten.log1p.default: torch.log1p,
    aten.pow.Tensor_Scalar: torch.pow,
    aten.sum.dim_IntList: torch.sum,
    aten.t.default: torch.t,
    aten.mm.default: torch.mm,
    aten.unsqueeze.default: torch.unsqueeze,
    aten.where.self: torch.where,
}


def merge_repeats(graph: fx.Graph) -> None:
    """Compute once what the graph computes twice, such as df in both model and guide."""
    # Memory that is written in place, by the graph or by the optimiser, must not be shared.
    unsafe = {stored for node in graph.nodes for stored in node.meta.get("writes") or ()}
    *_, output = graph.nodes
    unsafe |= {node.meta.get("storage") for node in output.all_input_nodes}
    seen: dict[str, fx.Node] = {}
    for node in list(graph.nodes):
        if node.op != "call_function" or node.meta.get("random") or node.meta.get("writes"):
            continue
        if "layout" not in node.meta or node.target is getitem or "empty" in str(node.target):
            continue
        if any(each.meta.get("storage") in unsafe for each in (node, *node.all_input_nodes)):
            continue
        first = seen.setdefault(f"{node.target}{node.args}{node.kwargs}", node)
        if first is not node:
            node.replace_all_uses_with(first)
            graph.erase_node(node)


def inline_cross_entropy(graph: fx.Graph) -> None:
    """Spell the Bernoulli log-likelihood so that, once fused, it needs no logarithm."""
    for node in list(graph.find_nodes(op="call_function", target=aten.binary_cross_entropy_with_logits.default)):
        if node.args[2:] == (None, None, 0) and node.meta["layout"].dtype == torch.float32:
            node.target, node.args = _cross_entropy, node.args[:2]


def _cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    # log(1 + e) = 2 atanh(t), with t = e / (2 + e) ≤ 1/3, where seven terms reach float32's precision.
    t = torch.reciprocal(1 + 2 * torch.exp(logits.abs()))
    series = t * t * (1 / 13)
    for power in (11, 9, 7, 5, 3):
        series = t * t * (series + 1 / power)
    return logits.clamp(min=0) - logits * target + 2 * t * (1 + series)


def use_bindings(graph: fx.Graph) -> None:
    for node in graph.nodes:
        node.target = _BINDINGS.get(node.target, node.target)
