"""Every call to a private part of torch or Pyro. tests/test_internals.py pins what each one does.

Importing this module needs none of them. If one that replaying needs is gone, `missing` says so and steps run plainly.
"""

import ctypes
import logging
import math
import pkgutil
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial
from operator import attrgetter
from types import CodeType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import pyro
import torch
from pyro.infer import Trace_ELBO
from pyro.infer.autoguide import AutoContinuous, AutoGuide, AutoNormal
from pyro.optim.dct_adam import DCTAdam
from pyro.poutine.guide import GuideMessenger
from torch import Tensor, nn
from torch.distributions import biject_to
from torch.distributions.constraints import Constraint

_not_found: list[str] = []


def _find(name: str, default: Any = None) -> Any:
    """What a dotted name stands for or, if it is gone, `default` or a placeholder that equals nothing else."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        _not_found.append(name.replace(":", "."))
        return default or object()


_SCRATCH = (
    (AutoGuide, ("plates", "prototype_trace")),  # The prototype is large, and fixed once the parameters exist.
    (GuideMessenger, ("trace", "upstream_values")),
    (torch.distributions.Transform, ("_cached_x_y", "_inv", "_cached_log_scale", "_cached_logDetJ")),
    (torch.distributions.Transform, ("_cache_log_detJ", "_cached_log_df_inv_dx")),
    (torch.distributions.Transform, ("_cached_A", "_cached_C", "_cached_T_C", "_cached_W_pre")),
    (torch.distributions.Distribution, ("_draw", "_noise", "_has_graph")),
)

# The prefixes of the modules that stand between a call to torch and a mode that intercepts it.
DISPATCH_MODULES = ("torch._", "torch.overrides", "torch.utils._device")
# These read the values of their integer tensors directly, without an operator.
READS_LENGTHS = frozenset(
    {"_pack_padded_sequence", "_pad_packed_sequence", "rnn_tanh", "rnn_relu", "lstm", "gru", "tensor_split", "ctc_loss"}
)
# Operators that torch's checks use, and one view that its schema does not admit to.
is_all_true = _find("torch:ops.aten._is_all_true.default")
check_factorisation = _find("torch:ops.aten._linalg_check_errors.default")
read_scalar = _find("torch:ops.aten._local_scalar_dense.default")
unsafe_view = _find("torch:ops.aten._unsafe_view.default")
convert = _find("torch:ops.aten._to_copy.default")
draw_gamma = _find("torch:ops.aten._standard_gamma.default")
adam_kernel = _find("torch:ops.aten._fused_adam_.tensor_lr")
add_each = _find("torch:_foreach_add_")
zero_each = _find("torch:_foreach_zero_")
flatten = _find("torch.utils._pytree:tree_flatten")
autograd_nodes = _find("torch.autograd:_get_sequence_nr", default=int)  # How many this thread has made so far.
_equal = torch.ops.aten.equal.default
_DispatchMode: Any = _find("torch.utils._python_dispatch:TorchDispatchMode", default=ExitStack)

_compiling = threading.Lock()
_INDUCTOR_ON_CPU: dict[str, Any] = {
    "compile_threads": 2,
    "cpp_wrapper": False,
    "cpp.enable_floating_point_contract_flag": "fast",
    # Small loops are shared out too, so that each thread goes on with the memory that it has just written.
    "cpp.min_chunk_size": 256,
}


@cache
def missing() -> str | None:
    """A private name that recording or replaying needs and that the installed torch or Pyro lacks, if there is one."""
    weight, op = torch.zeros(1, device="cpu"), torch.ops.aten.exp_.default
    options = {"lr": 0.0, "betas": (0.0, 0.0), "eps": 1.0, "weight_decay": 1.0, "maximize": True}
    try:
        settings(), global_module_hooks(), gradient_hooks(weight), bindings(op), unwrapped(op), _may_write(op)
        with below_autograd(), without_overrides():
            for decoupled in (False, True):
                _adam_kernel(decoupled)
                members = [(weight, weight.clone(), weight.clone(), weight.clone(), 1)]
                unfused_adam(members, options | {"decoupled_weight_decay": decoupled}, is_clipped=decoupled)
    except AttributeError as error:
        return error.name
    return next(iter(_not_found), None)


# Pyro


def handlers() -> list[Any]:
    """The effect handlers that are active now."""
    return pyro.poutine.runtime._PYRO_STACK


def stored(name: str) -> Tensor | None:
    """The unconstrained tensor that the param store holds under a name."""
    return pyro.get_param_store()._params.get(name)


def stored_constraint(name: str) -> Constraint:
    return pyro.get_param_store()._constraints[name]


def store(name: str, unconstrained: Tensor, constraint: Constraint) -> None:
    """Put this very tensor in the param store; the public setter would put a copy there."""
    params = pyro.get_param_store()
    params._param_to_name.pop(params._params.get(name), None)
    params._params[name] = unconstrained
    params._param_to_name[unconstrained] = name
    params._constraints[name] = constraint


def stored_with_constraints(names: Sequence[str]) -> list[Any]:
    """What the param store holds under these names: their tensors, then their constraints."""
    params = pyro.get_param_store()
    return [*map(params._params.get, names), *map(params._constraints.get, names)]


def baseline_averages() -> dict[str, Tensor]:
    """The entries in which `TraceGraph_ELBO` keeps its decaying baselines."""
    entries = pyro.get_param_store().named_parameters()
    return {name: tensor for name, tensor in entries if name.startswith("__baseline_avg_downstream_cost_")}


def settings() -> tuple:
    """The global switches of Pyro and torch that change what a step does."""
    return (
        pyro.infer.util._VALIDATION_ENABLED,
        pyro.poutine.util._VALIDATION_ENABLED,
        pyro.distributions.util._VALIDATION_ENABLED,
        torch.distributions.Distribution._validate_args,
        pyro.nn.module._MODULE_LOCAL_PARAMS,
        torch.get_default_dtype(),
        torch.is_anomaly_enabled(),
    )


def scratch_attributes(owner: type) -> set[str]:
    """Attributes that Pyro, torch or our distributions overwrite in each step, and never carry into the next."""
    return {name for kind, names in _SCRATCH if issubclass(owner, kind) for name in names}


def reads_subsample_notes(optim: Any, param: Tensor) -> bool:
    """Whether the optimiser uses the indices that a subsampling plate leaves on a parameter in each step."""
    return hasattr(param, "_pyro_subsample") and getattr(optim, "pt_optim_constructor", None) is DCTAdam


def samples_missing_kls(code: CodeType) -> bool:
    """Whether this is where `TraceMeanField_ELBO` asks for a KL, and samples it if there is none."""
    return code.co_qualname == "TraceMeanField_ELBO._differentiable_loss_particle"


def warns_if_not_finite(module: str, function: str) -> bool:
    """Whether this function of Pyro's reads a tensor's value just to warn that it is not finite."""
    return module == "pyro.util" and function in ("warn_if_nan", "warn_if_inf")


def drops_impossible_terms(module: str, function: str) -> bool:
    """Whether this is where `TraceEnum_ELBO` selects the terms of positive probability, only to sum them."""
    return (module, function) == ("pyro.infer.util", "compute_expectation")


def autoguide_locs(guide: AutoNormal) -> dict[str, tuple[Tensor, int]]:
    """Each site's whole location, whatever plates are active, and its number of event dimensions."""
    return {
        name: (attrgetter(f"{name}_unconstrained")(guide.locs).detach(), event_dim)
        for name, event_dim in guide._event_dims.items()
    }


def autoguide_values(guide: AutoContinuous, latent: Tensor) -> dict[str, Tensor]:
    """The sites' values that one unconstrained vector stands for."""
    return {site["name"]: biject_to(site["fn"].support)(part) for site, part in guide._unpack_latent(latent)}


class WatchedELBO(Trace_ELBO):
    """Mixed in before an ELBO class, shows each particle's model trace and loss to `watch`."""

    def watch(self, model_trace: Any, guide_trace: Any, loss: Tensor) -> None:
        raise NotImplementedError

    def _differentiable_loss_particle(self, model_trace: Any, guide_trace: Any) -> tuple[float, Tensor]:
        value, loss = super()._differentiable_loss_particle(model_trace, guide_trace)
        self.watch(model_trace, guide_trace, loss)
        return value, loss


# pandas


def lists_pandas_views(value: Any) -> bool:
    """Whether this is the list of a column's views, which grows whenever the column is read."""
    return type(value).__name__ == "BlockValuesRefs"


# torch


class OperatorMode(_DispatchMode):
    """While active, sends every torch operator, backward ones too, through `call`.

    If torch's dispatch modes are gone, entering it does nothing.
    """

    def call(self, op: Any, args: tuple, kwargs: dict) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        # TorchScript reads and compares its constants, and some of those arrive here as Python numbers.
        if (op is read_scalar or op is _equal) and not all(isinstance(each, Tensor) for each in args):
            return args[0] if op is read_scalar else bool(args[0] == args[1])
        return self.call(op, args, kwargs or {})

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import the compiler, which takes seconds.


def is_intercepted() -> bool:
    """Whether something must see each operator: a mode, such as a recorder, or one of `torch.func`'s transforms."""
    try:
        return bool(torch._C._len_torch_dispatch_stack()) or torch._C._are_functorch_transforms_active()
    except AttributeError:
        return True


def written_arguments(op: Any, args: tuple, kwargs: dict, kind: type = Tensor) -> list[Any]:
    """The tensors, or whatever stands for them, that an operator changes in place."""
    if not _may_write(op):
        return []
    schema = op._schema
    named = dict(zip((argument.name for argument in schema.arguments), args)) | kwargs
    names = [a.name for a in schema.arguments if a.alias_info is not None and a.alias_info.is_write]
    if named.get("training") and schema.name.endswith("batch_norm"):
        names += ["running_mean", "running_var"]  # Its schema does not admit to these.
    return [leaf for leaf in flatten([named.get(name) for name in names])[0] if isinstance(leaf, kind)]


@cache
def _may_write(op: Any) -> bool:
    return op._schema.is_mutable or op._schema.name.endswith("batch_norm")


def bindings(op: Any) -> list[Callable]:
    """torch's Python functions of an operator's name, which are quicker to call if they mean the same."""
    homes = [getattr(torch._C, name) for name in ("TensorBase", "_VariableFunctions", "_nn", "_linalg", "_special")]
    found = (getattr(home, op.overloadpacket.__name__, None) for home in homes)
    return [function for function in found if callable(function) and op.namespace == "aten"]


@cache
def out_variant(op: Any) -> tuple[Any, str] | None:
    """The overload that writes the same result into a given tensor, and that argument's name."""
    wanted = [(each.name, str(each.type)) for each in op._schema.arguments]
    for name in op.overloadpacket.overloads():
        other = getattr(op.overloadpacket, name)
        given = other._schema.arguments
        if given and given[-1].is_out and [(each.name, str(each.type)) for each in given[:-1]] == wanted:
            return None if torch.Tag.generated in other.tags else (other, given[-1].name)  # Those only copy.
    return None


def unwrapped(op: Any) -> Callable:
    """An operator without its Python wrapper."""
    return op._op


def gradient_hooks(tensor: Tensor) -> list[Callable]:
    """The functions that autograd calls with this tensor's gradient."""
    before, after = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return [*(before or {}).values(), *(after or {}).values()] if before or after else []


def global_module_hooks() -> list[dict]:
    """The hooks that torch runs around every module."""
    home = torch.nn.modules.module
    forward = [home._global_forward_hooks, home._global_forward_pre_hooks]
    return [*forward, home._global_backward_hooks, home._global_backward_pre_hooks]


def has_step_hooks(optimizer: Any) -> bool:
    """Whether torch runs a hook around this optimiser's step. It is true too if that cannot be told."""
    own, shared = vars(optimizer), vars(sys.modules["torch.optim.optimizer"])
    return bool(
        own.get("_optimizer_step_pre_hooks", True)
        or own.get("_optimizer_step_post_hooks", True)
        or shared.get("_global_optimizer_pre_hooks", True)
        or shared.get("_global_optimizer_post_hooks", True)
    )


def has_hooks(module: nn.Module) -> bool:
    """Whether a module has a hook of its own. It is true too if that cannot be told."""
    names = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    return any(getattr(module, name, True) for name in names)


def below_autograd() -> AbstractContextManager:
    """Skip all autograd bookkeeping, like `inference_mode`, but give ordinary tensors."""
    return torch._C._AutoDispatchBelowADInplaceOrView()


def without_overrides() -> AbstractContextManager:
    """Skip Python's overrides of torch's functions, such as the one behind `torch.set_default_device`."""
    return torch._C.DisableTorchFunction()


def inductor(
    graph: torch.fx.GraphModule, inputs: Sequence[Tensor], on_cpu: bool, around_kernel: Callable[[Callable], Callable]
) -> Callable[..., Sequence[Tensor]]:
    """Fuse a graph into C++ or Triton kernels that draw the same random numbers as plain torch.

    The result calls what `around_kernel` makes of each C++ kernel.
    """
    options = {"fallback_random": True, "compile_threads": 1, "size_asserts": False, "alignment_asserts": False}
    if on_cpu:
        options |= _INDUCTOR_ON_CPU | {"cpp.threads": torch.get_num_threads()}  # So that the cache's key has it.
    thread = threading.get_ident()

    def is_from_another_thread(_: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    with _compiling, quietly(), ExitStack() as undo:
        from torch._inductor import standalone_compile
        from torch._inductor.codecache import CppPythonBindingsCodeCache as Kernels
        from torch._inductor.codegen.cpp import CppKernelProxy

        def start_building(start: Callable, *args: Any, **kwargs: Any) -> Callable:
            finish = start(*args, **kwargs)
            return lambda: around_kernel(finish())

        undo.enter_context(_wrapped_in_this_thread(Kernels, "load_pybinding_async", start_building))
        if torch.__version__ < (2, 13):  # type: ignore[operator]
            undo.enter_context(
                _wrapped_in_this_thread(CppKernelProxy, "aggregate_reduction_buffers", _store_only_tails)
            )
        # These log each operator that is called through the dispatcher, and each graph that the cache does not take.
        for name in ("ir", "standalone_compile"):
            log = logging.getLogger(f"torch._inductor.{name}")
            log.addFilter(is_from_another_thread)
            undo.callback(log.removeFilter, is_from_another_thread)
        patches = {"config_patches": options}
        return standalone_compile(graph, list(inputs), dynamic_shapes="from_example_inputs", options=patches)


def _store_only_tails(aggregate: Any, has_tail: bool, tiled: Any) -> None:
    """Before torch 2.13, a sum that was two loops inside a vectorised one stored a whole vector past its tensor."""
    proxy = aggregate.__self__
    is_outer = len(proxy.kernels) == 2 and not tiled.is_reduction
    aggregate(has_tail or (is_outer and any(loop.is_reduction for loop in proxy.loop_nest.loops)), tiled)


def _wrapped_in_this_thread(owner: type, name: str, wrapper: Callable) -> AbstractContextManager:
    """Send this thread's calls of a method to `wrapper`, with the bound method first. Other threads see no change."""
    method, thread = vars(owner)[name], threading.get_ident()

    class Wrapped:
        def __get__(self, instance: Any, kind: type) -> Callable:
            bound = method.__get__(instance, kind)
            return partial(wrapper, bound) if threading.get_ident() == thread else bound

    return patch.object(owner, name, Wrapped())


@contextmanager
def quietly() -> Iterator[None]:
    """Ignore this thread's warnings. `warnings.catch_warnings` would swap the filters of every thread."""
    threads = {threading.get_ident()}
    rule: Any = "ignore", SimpleNamespace(match=lambda _: threading.get_ident() in threads), Warning, None, 0
    filters: Any = warnings.filters
    filters.insert(0, rule)
    try:
        yield
    finally:
        threads.clear()  # Another thread may have copied the filters meanwhile.
        with suppress(ValueError):
            filters.remove(rule)


def in_memory(tensor: Tensor) -> Tensor:
    """The same values, computed once. Inductor has to write a tensor to memory before it can give it strides."""
    return tensor.as_strided(tensor.shape, tensor.stride())


def laid_out(tensor: Tensor) -> Tensor:
    """A tensor that Inductor writes to memory row by row."""
    return in_memory(tensor.contiguous())


def swap_memory(first: Tensor, second: Tensor) -> bool:
    """Let two tensors, with all their views, trade their memory. False if that is not possible."""
    mine, theirs = first.untyped_storage(), second.untyped_storage()
    is_whole = mine.nbytes() == first.nbytes == theirs.nbytes() and first.stride() == second.stride()
    # NumPy would keep the old address. Memory that it has seen is no longer resizable.
    if can_swap := is_whole and mine.resizable() and hasattr(mine, "_swap_data_ptr_"):
        mine._swap_data_ptr_(theirs)
    return can_swap


@cache
def onednn_linear() -> Callable[[Tensor, Tensor, Tensor | None], Tensor] | None:
    """`functional.linear` through oneDNN, without autograd, on the CPUs where that is quicker than torch's default."""
    try:
        if torch.backends.cpu.get_cpu_capability() != "AVX512" or torch.cpu._is_amx_tile_supported():
            return None
        linear = unwrapped(torch.ops.mkldnn._linear_pointwise.default)
    except AttributeError:
        return None
    return lambda x, weight, bias: linear(x, weight, bias, "none", [], "")


@contextmanager
def mkl_threads(count: int) -> Iterator[None]:
    """Limit MKL's threads for this thread. After `torch.set_num_threads`, MKL no longer follows OpenMP's limit."""
    before = _set_mkl_threads()(count)
    try:
        yield
    finally:
        _set_mkl_threads()(before)


@cache
def _set_mkl_threads() -> Callable[[int], int]:
    """MKL's own setter, which gives the former count. threadpoolctl cannot find the MKL inside torch."""
    try:
        return ctypes.CDLL(torch._C.__file__).MKL_Set_Num_Threads_Local
    except (OSError, AttributeError):
        return int


def fused_adam(members: Sequence[tuple], options: dict[str, Any], divisor: Tensor | None = None) -> None:
    """torch's fused Adam kernel, on (weight, gradient, first moment, second moment, step's number) tuples."""
    weights, grads, means, squares, steps = zip(*members)
    try:
        kernel = _adam_kernel(options.get("decoupled_weight_decay", False))
    except AttributeError:
        kernel = elementwise_adam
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


def _adam_kernel(is_decoupled: bool) -> Callable:
    return torch._fused_adamw_ if is_decoupled else torch._fused_adam_


def elementwise_adam(*lists: list[Tensor], lr: Any, beta1: float, beta2: float, eps: float, **options: Any) -> None:
    """torch's fused Adam kernel in public operators, for weights that have all taken the same number of steps."""
    if options.get("weight_decay") or options.get("maximize"):
        raise NotImplementedError("weight decay and maximising need torch's fused Adam kernel")
    weights, grads, means, squares, _, steps = lists
    count, divisor, dtype = steps[0].double(), options.get("grad_scale"), weights[0].dtype
    size, boost = in_memory((lr / (1 - beta1**count)).to(dtype)), in_memory((1 - beta2**count).rsqrt().to(dtype))
    shrink = 1 if divisor is None else in_memory(divisor.reciprocal())
    for weight, grad, mean, square in zip(weights, grads, means, squares):
        grad = grad * shrink
        mean.add_((1 - beta1) * (grad - mean))
        square.mul_(beta2).add_((1 - beta2) * grad * grad)
        weight.sub_(size * mean / (square.sqrt() * boost + eps))


def unfused_adam(members: Sequence[tuple], options: dict[str, Any], is_clipped: bool) -> None:
    """Like `fused_adam`, but with the very operators of torch's `Adam` or Pyro's `ClippedAdam`, to round as they do."""
    weights, grads, means, squares, steps = zip(*members)
    rate, decay, beta1, beta2 = map(float, (options["lr"], options["weight_decay"], *options["betas"]))
    corrections = [(1 - beta1**step, 1 - beta2**step) for step in map(int, steps)]
    if options["maximize"]:
        grads = torch._foreach_neg(grads)
    if decay and options["decoupled_weight_decay"]:
        torch._foreach_mul_(weights, 1 - rate * decay)
    elif decay:
        grads = torch._foreach_add(grads, weights, alpha=decay)
    torch._foreach_mul_(squares, beta2)
    torch._foreach_addcmul_(squares, grads, grads, 1 - beta2)
    roots = torch._foreach_sqrt(squares)
    if is_clipped:
        torch._foreach_mul_(means, beta1)
        torch._foreach_add_(means, grads, alpha=1 - beta1)
        sizes = [-rate * math.sqrt(second) / first for first, second in corrections]
    else:
        torch._foreach_lerp_(means, grads, 1 - beta1)
        torch._foreach_div_(roots, [second**0.5 for _, second in corrections])
        sizes = [-rate / first for first, _ in corrections]
    torch._foreach_add_(roots, options["eps"])
    torch._foreach_addcdiv_(weights, means, roots, sizes)
