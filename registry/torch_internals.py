"""Every private name of torch that the registry uses, other than ops. Each is looked up on first use."""

import inspect
import pkgutil
from typing import Any

NAMES = {
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "all_op_names": "torch._C:_dispatch_get_all_op_names",
    "custom_op_definitions": "torch._library.custom_ops:OPDEFS",
    "has_computed_kernel": "torch._C:_dispatch_has_computed_kernel_for_dispatch_key",
    "has_kernel_for": "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "has_nnpack": "torch:_nnpack_available",
    "is_dispatched": "torch._C:_dispatch_has_kernel",
    "schemas_named": "torch._C:_jit_get_schemas_for_operator",
    "unfolding_conv2d": "torch._C:_nn.thnn_conv2d",
}


def __getattr__(name: str) -> Any:
    if name not in NAMES:
        raise AttributeError(name)
    return pkgutil.resolve_name(NAMES[name])


def schema_of(overload: Any) -> Any:
    """Returns the schema of a `torch.ops` overload."""
    return overload._schema


def qualified_name(function: Any) -> str | None:
    """Returns the name of a `torch.ops` op, an overload of one or a `custom_op`, and None for anything else."""
    if not type(function).__module__.startswith("torch."):
        return None
    schema = getattr(function, "_schema", None)
    names = (getattr(function, attribute, None) for attribute in ("_qualname", "_qualified_op_name"))
    return getattr(schema, "name", None) or next(filter(None, names), None)


def functions_of_custom_op(definition: Any) -> list[Any]:
    """Returns the function of a `custom_op`, and then those that `register_kernel` has added."""
    wrappers = [
        inspect.unwrap(wrapper)
        for _, wrapper in sorted(definition._backend_fns.items(), key=lambda item: str(item[0]))
    ]
    added = [inspect.getclosurevars(wrapper).nonlocals.get("fn", wrapper) for wrapper in wrappers]
    # `triton_op` wraps the user's function once more.
    inner = (
        []
        if not inspect.isfunction(first := definition._init_fn)
        else [inspect.getclosurevars(first).nonlocals.get("fn")]
    )
    return list(dict.fromkeys(filter(inspect.isfunction, [first, *inner, *added])))


def is_composite(overload: Any) -> bool:
    """Returns whether torch builds the op from other ops, above autograd."""
    return __getattr__("has_kernel_for")(overload.name(), "CompositeImplicitAutograd")


def switch(name: str) -> tuple[Any, Any]:
    """Returns the getter and setter of a global setting.

    Torch's public context managers are not used, because they take longer than a small op.
    """
    kernel = name.removeprefix("sdp_use_")
    getter = f"_get_{name}" if kernel == name else f"_get_{kernel}_sdp_enabled"
    return pkgutil.resolve_name(f"torch._C:{getter}"), pkgutil.resolve_name(f"torch._C:_set_{name}")
