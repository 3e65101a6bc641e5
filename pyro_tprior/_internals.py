"""Every call to a private part of torch or Pyro. tests/test_internals.py pins what each one does."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import pyro
import torch
from pyro.infer import Trace_ELBO
from pyro.poutine.runtime import _PYRO_STACK
from torch import Tensor, nn
from torch.distributions.constraints import Constraint
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

flatten = _pytree.tree_flatten
unflatten = _pytree.tree_unflatten
map_only = _pytree.tree_map_only


# Pyro


def handlers() -> list[Any]:
    """The effect handlers that are active now."""
    return _PYRO_STACK


def stored(name: str) -> Tensor | None:
    """The unconstrained tensor that the param store holds under a name."""
    return pyro.get_param_store()._params.get(name)


def store(name: str, unconstrained: Tensor, constraint: Constraint) -> None:
    """Put this very tensor in the param store; the public setter would put a copy there."""
    params = pyro.get_param_store()
    params._param_to_name.pop(params._params.get(name), None)
    params._params[name] = unconstrained
    params._param_to_name[unconstrained] = name
    params._constraints[name] = constraint


def particles(elbo: Trace_ELBO, model: Any, guide: Any, args: Any, kwargs: Any) -> Iterator[tuple[Any, Any]]:
    """Each particle's guide trace and surrogate loss. `differentiable_loss` mixes in a Python float."""
    for model_trace, guide_trace in elbo._get_traces(model, guide, args, kwargs):
        yield guide_trace, elbo._differentiable_loss_particle(model_trace, guide_trace)[1]


class WatchedELBO(Trace_ELBO):
    """Mixed in before an ELBO class, shows each particle's model trace and loss to `watch`."""

    def watch(self, model_trace: Any, loss: Tensor) -> None:
        raise NotImplementedError

    def _differentiable_loss_particle(self, model_trace: Any, guide_trace: Any) -> tuple[float, Tensor]:
        value, loss = super()._differentiable_loss_particle(model_trace, guide_trace)
        self.watch(model_trace, loss)
        return value, loss


def only_reports(module: str, function: str) -> bool:
    """Whether this function of Pyro's reads a tensor's value just to return or warn about the loss."""
    return (module, function) in {("pyro.infer.util", "torch_item"), ("pyro.util", "warn_if_nan")}


# torch


class OperatorMode(TorchDispatchMode):
    """While active, sends every torch operator, backward ones too, through `call`."""

    def call(self, op: Any, args: tuple, kwargs: dict) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        return self.call(op, args, kwargs or {})

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import the compiler, which takes seconds.


def written_arguments(op: Any, args: tuple, kwargs: dict) -> list[Tensor]:
    """The tensors that an operator changes in place."""
    schema = op._schema
    named = dict(zip((argument.name for argument in schema.arguments), args)) | kwargs
    names = [a.name for a in schema.arguments if a.alias_info is not None and a.alias_info.is_write]
    if named.get("training") and schema.name.endswith("batch_norm"):
        names += ["running_mean", "running_var"]  # Its schema does not admit to these.
    return [leaf for leaf in flatten([named.get(name) for name in names])[0] if isinstance(leaf, Tensor)]


@contextmanager
def watch_training_flags() -> Iterator[dict[nn.Module, bool]]:
    """Collect each module whose `training` flag is read, with the value it had."""
    seen: dict[nn.Module, bool] = {}

    def read(module: nn.Module) -> bool:
        seen.setdefault(module, vars(module)["training"])
        return vars(module)["training"]

    def write(module: nn.Module, value: bool) -> None:
        vars(module)["training"] = value

    nn.Module.training = property(read, write)  # type: ignore[assignment]
    try:
        yield seen
    finally:
        del nn.Module.training


def has_hooks(module: nn.Module) -> bool:
    hooks = (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks)
    return any(hooks)


def below_autograd() -> AbstractContextManager:
    """Skip all autograd bookkeeping, like `inference_mode`, but give ordinary tensors."""
    return torch._C._AutoDispatchBelowADInplaceOrView()


def inductor(graph: torch.fx.GraphModule, inputs: Sequence[Tensor]) -> Callable[..., Sequence[Tensor]]:
    """Fuse a graph into C++ or Triton kernels that draw the same random numbers as plain torch."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch._inductor import compile

        options = {"fallback_random": True, "compile_threads": 1, "size_asserts": False, "alignment_asserts": False}
        return compile(graph, list(inputs), options)  # type: ignore


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def onednn_addmm(bias: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right.t(), bias, "none", [], "")


def fused_adam(members: Sequence[tuple], options: dict[str, Any], divisor: Tensor | None = None) -> None:
    """torch's fused Adam kernel, on (weight, gradient, first moment, second moment, step's number) tuples."""
    weights, grads, means, squares, steps = zip(*members)
    kernel = torch._fused_adamw_ if options.get("decoupled_weight_decay") else torch._fused_adam_
    kernel(
        weights,
        grads,
        means,
        squares,
        (),
        steps,
        lr=options["lr"],
        beta1=options["betas"][0],
        beta2=options["betas"][1],
        eps=options["eps"],
        weight_decay=options["weight_decay"],
        amsgrad=False,
        maximize=options.get("maximize", False),
        grad_scale=divisor,
    )
