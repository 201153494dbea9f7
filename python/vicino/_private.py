"""Every private name of torch's that Vicino uses, with what happens if torch no longer has it.

A missing one costs speed, and never a result. A call on NumPy arrays does not import this module.
"""

import contextlib
import contextvars
import functools
import operator
import pkgutil
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import Module

USED: list[str] = []  # the names that were looked up


def find(name: str, otherwise: Any = None) -> Any:
    USED.append(name)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return otherwise


def assume_so() -> bool:
    return True


# The bindings ask these whether a tracer is at work. If one is missing, every call is taken for
# traced, and goes through torch's dispatcher.
dispatch_modes = find("torch._C._len_torch_dispatch_stack", assume_so)
function_modes = find("torch._C._is_torch_function_mode_enabled", assume_so)
early_modes = find("torch._ops._len_torch_dispatch_stack_pre_dispatch", assume_so)
any_transform = find("torch._C._are_functorch_transforms_active", assume_so)
jit_tracing = find("torch._C._is_tracing", torch.jit.is_tracing)  # type: ignore[attr-defined]
# The module, since the value changes: it is -1 outside forward-mode differentiation.
dual_level = "torch.autograd.forward_ad._current_level"
forward_ad = None if find(dual_level) is None else torch.autograd.forward_ad

# Without this, a sparse model whose inputs' rows vary gets a plan for each size.
assume = find("torch._check", lambda _condition: None)
is_exporting = find("torch.compiler.is_exporting", lambda: False)  # public, from torch 2.7 on

# Quicker forms of public functions. Without an allocator, the bindings call new_empty_strided.
empty_on_cpu = find("torch._C._dynamo.guards._empty_strided_cpu")
empty_on_gpu = find("torch._C._dynamo.guards._empty_strided_cuda")
current_gpu = find("torch._C._cuda_getDevice", torch.cuda.current_device)
current_stream = find(
    "torch._C._cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)
set_deterministic = find(
    "torch._C._set_deterministic_algorithms", torch.use_deterministic_algorithms
)


def one_by_one(method: Callable[..., Any]) -> Callable[..., None]:
    def call(tensors: Sequence[Tensor], others: Any, *rest: Any) -> None:
        for number, tensor in enumerate(tensors):
            method(tensor, others[number] if isinstance(others, list) else others, *rest)

    return call


lerp_each = find("torch._foreach_lerp_", one_by_one(Tensor.lerp_))
add_each = find("torch._foreach_add_", one_by_one(Tensor.add_))

# Without these, torch.func is always taken to be at work, and an operator's gradient is registered
# by torch.library.register_autograd.
transform_stack = find("torch._C._functorch.get_interpreter_stack")
below_autograd = find("torch._C._AutoDispatchBelowAutograd")

# Without these, the checker keeps only the older, coarser switches apart.
get_precision = find("torch._C._get_fp32_precision_getter")
set_precision = find("torch._C._set_fp32_precision_setter")

# Without these, every module is taken to have a hook, and so is called as it stands.
HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
everyones_hooks = {name: find(f"torch.nn.modules.module._global{name}") for name in HOOKS}
sees_hooks = all(everyones_hooks[name] is not None and hasattr(Module(), name) for name in HOOKS)


def has_hook(module: Module) -> bool:
    """One of its own, or one that all modules have."""
    found = not sees_hooks
    for kind in HOOKS:
        found = found or bool(getattr(module, kind)) or bool(everyones_hooks[kind])
    return found


def may_be_view(tensor: Tensor) -> bool:
    return getattr(tensor, "_base", tensor) is not None


pytree = find("torch.utils._pytree")


def flatten(tree: Any) -> tuple[list[Any], Any]:
    """The leaves of nested containers, and a form that `unflatten` takes.

    Without torch's own, only tuples, lists and dicts count as containers.
    """
    if hasattr(pytree, "tree_flatten") and hasattr(pytree, "tree_unflatten"):
        return pytree.tree_flatten(tree)  # type: ignore[no-any-return]
    if not isinstance(tree, (tuple, list, dict)):
        return [tree], None
    keys = list(tree) if isinstance(tree, dict) else None
    parts = [flatten(item) for item in (tree.values() if isinstance(tree, dict) else tree)]
    forms = [(len(leaves), form) for leaves, form in parts]
    return [leaf for leaves, _ in parts for leaf in leaves], (type(tree), keys, forms)


def unflatten(leaves: Sequence[Any], form: Any) -> Any:
    if form is None:
        return leaves[0]
    if not isinstance(form, tuple):
        return pytree.tree_unflatten(leaves, form)
    (kind, keys, forms), items = form, []
    for count, inner in forms:
        items.append(unflatten(leaves[:count], inner))
        leaves = leaves[count:]
    make: Any = getattr(kind, "_make", kind)
    return make(items if keys is None else zip(keys, items, strict=True))


_is_exporting = contextvars.ContextVar("exporting for Vicino", default=False)


@contextlib.contextmanager
def exporting_for_vicino() -> Iterator[None]:
    token = _is_exporting.set(True)
    try:
        yield
    finally:
        _is_exporting.reset(token)


def traces_for_vicino() -> bool:
    """Whether `vicino.export` is at work on this thread, or Dynamo with Vicino as its backend."""
    if _is_exporting.get():
        return True
    with contextlib.suppress(AttributeError):
        tracer = find("torch._dynamo.symbolic_convert.InstructionTranslator").current_tx()
        return bool(tracer.output.compiler_fn._compiler_name == "vicino")
    return False


# Dynamo then calls it, and keeps the answer. Without the mark, it would end its graph there.
vars(traces_for_vicino)["_dynamo_marked_constant"] = True


@functools.cache
def let_norms_take_any_rows() -> None:
    """torch asks whether a batch norm's input is empty, which may differ from frame to frame.

    In Vicino's own traces, such a norm becomes an operator that asks when it runs.
    """
    norm = torch.ops.aten.batch_norm.default
    key = find("torch._C.DispatchKey").CompositeImplicitAutograd
    is_unknown = find("torch.fx.experimental.symbolic_shapes.has_free_unbacked_symbols")

    @torch.library.custom_op("vicino::batch_norm", mutates_args=())
    def later(
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor,
        running_var: Tensor,
        eps: float,
    ) -> Tensor:
        out = torch.nn.functional.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
        return out.contiguous()

    later.register_fake(lambda x, *_: x.new_empty(x.shape))

    def trace(x: Tensor, *others: Any) -> Any:
        *vectors, training, _momentum, epsilon, _cudnn = others
        rows_vary = is_unknown(x) or (x.dim() == 2 and isinstance(x.shape[0], torch.SymInt))
        if training or vectors[-1] is None or not rows_vary or not traces_for_vicino():
            return norm._op_dk(key, x, *others)
        return later(x, *vectors, epsilon)

    if key not in norm.py_kernels:
        norm.py_impl(key)(trace)


def assume_if_unknown(condition: Any) -> None:
    """Under Dynamo: if only the data can tell, the graph takes it for true, and checks it.

    Before torch 2.8 it does nothing, and the graph breaks where the condition is needed.
    """
    shapes = sys.modules["torch.fx.experimental.symbolic_shapes"]
    if hasattr(shapes, "guard_or_true") and shapes.guard_or_true(condition):
        assume(condition)


# In these functions, Dynamo ends its graph at a size that only the data can tell, as by default.
needs_true_sizes: weakref.WeakSet[CodeType] = weakref.WeakSet()


def traced_code() -> Any:
    """The code object of the function that Dynamo is compiling."""
    return find("torch._dynamo.symbolic_convert.InstructionTranslator").current_tx().f_code


def new_size() -> Any:
    """In a fake kernel: a size that only the data can tell.

    By default Dynamo ends its graph there. For Vicino's backend it goes on, if these names exist.
    """
    context = torch.library.get_ctx()
    if traces_for_vicino() and (_is_exporting.get() or traced_code() not in needs_true_sizes):
        with contextlib.suppress(AttributeError, TypeError):
            let_norms_take_any_rows()
            return find("torch._library.fake_impl.allocate_size")(context._shape_env)
    return context.new_dynamic_size()


def pooling_any_size() -> contextlib.AbstractContextManager[Any]:
    """torch 2.11 rounds a pooled size down in a way that costs a compile for each remainder."""
    shapes = find("torch._meta_registrations")
    if not hasattr(shapes, "div_rtn"):
        return contextlib.nullcontext()

    return mock.patch.object(shapes, "div_rtn", operator.floordiv)


def broadcasting_any_size() -> contextlib.AbstractContextManager[Any]:
    """With `backed_size_oblivious`, torch fails to trace the broadcast of a symbolic size of 1."""
    kernels = find("torch._subclasses.fake_impls")
    if (infer := getattr(kernels, "infer_size", None)) is None:
        return contextlib.nullcontext()

    def infer_or_guard(*shapes: Sequence[Any]) -> Any:
        try:
            return infer(*shapes)
        except RuntimeError:
            return infer(*([1 if size == 1 else size for size in shape] for shape in shapes))

    return mock.patch.object(kernels, "infer_size", infer_or_guard)


class Tracing:
    """What `optimize` needs to rewrite a model. If any is missing, the model runs as it is."""

    def __init__(self) -> None:
        first = len(USED)
        self.optimize = find("torch._dynamo.optimize")
        self.config = find("torch._dynamo.config")
        self.size_config = find("torch.fx.experimental._config")
        self.compile_lock = find("torch._dynamo.convert_frame.compile_lock")
        self.not_compiled = find("torch._dynamo.types.ConvertFrameReturn")
        self.restart = find("torch._dynamo.exc.RestartAnalysis")
        self.restart_by_backend = find("torch._dynamo.exc.TensorifyScalarRestartAnalysis")
        self.to_aten = find("torch._dynamo.backends.common.aot_autograd")
        self.operator_type = find("torch._ops.OpOverload")
        self.has_schemas = find("torch.ops.aten.add.Tensor._schema")
        self.sees_later_hooks = find("torch._dynamo.config.skip_nnmodule_hook_guards")
        self.has_limit = find("torch._dynamo.config.accumulated_recompile_limit")
        self.takes_tiny_sizes = find("torch.fx.experimental._config.backed_size_oblivious")
        self.shapes = find("torch.fx.experimental.symbolic_shapes")
        self.make_symbol = find("torch.fx.experimental.symbolic_shapes.make_symbol")
        self.create_symbol = find("torch.fx.experimental.symbolic_shapes.ShapeEnv.create_symbol")
        self.limit_symbol = find(
            "torch.fx.experimental.symbolic_shapes.ShapeEnv.constrain_symbol_range"
        )
        found = zip(USED[first:], vars(self).values(), strict=False)
        self.missing = [name for name, value in list(found) if value is None]

    def guarding_empty_axes(self) -> contextlib.AbstractContextManager[Any]:
        """With `backed_size_oblivious`, torch lets a size be 0 but tells sympy that it is positive.

        So `rows == 0` would be false for good. Here the rows of (N,) and (N, C) may truly be 0, and
        any other axis gets a guard, since `x[:, :1]` only broadcasts if it is known to have 1.
        """

        def from_zero(*name: Any, positive: bool | None = None, **facts: Any) -> Any:
            return self.make_symbol(*name, nonnegative=positive, **facts)

        def create(sizes: Any, value: Any, source: Any, *others: Any, **named: Any) -> Any:
            call = functools.partial(self.create_symbol, sizes, value, source, *others, **named)
            if not named.get("do_not_specialize_zero_one") or not named.get("positive", True):
                return call()
            if source.idx == 0 and len(named["symbolic_context"].dynamic_sizes) <= 2:
                with mock.patch.object(self.shapes, "make_symbol", from_zero):
                    return call()
            size = call(do_not_specialize_zero_one=value != 0)
            if size.is_Symbol:
                self.limit_symbol(sizes, size, 1, sizes.var_to_range[size].upper)
            return size

        return mock.patch.object(self.shapes.ShapeEnv, "create_symbol", create)

    @staticmethod
    def guards_of(fake: Any) -> tuple[list[Any], Callable[[Any], Any]]:
        """The shape guards of a fake tensor's trace, and a function that substitutes symbols."""
        sizes = fake.fake_mode.shape_env
        return [guard.expr for guard in sizes.guards], sizes.replace

    @staticmethod
    def schema_of(overload: Any) -> Any:
        return overload._schema

    @staticmethod
    def uncompiled(model: Module) -> Module:
        return getattr(model, "_orig_mod", model)

    @staticmethod
    def boxed(function: Any) -> Any:
        """It takes its arguments as one list."""
        function._boxed_call = True
        return function

    @staticmethod
    def is_weight(tensor: Tensor) -> bool:
        """Dynamo marks a module's buffers. An unmarked one counts as an input, which is slower."""
        return isinstance(tensor, torch.nn.Parameter) or hasattr(
            tensor, "_dynamo_static_input_type"
        )
