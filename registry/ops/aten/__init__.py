"""Any functional ATen op, written as torch.profiler records it.

A line gives four lists with an entry for each argument: dims, types, strides and concrete values. Trailing defaults
may be left out. Each list is a Python literal of at most 16,384 characters, nested at most 3 deep.

A tensor has a type such as `float`, `c10::Half` or `long int`, and the concrete value `''`. A list of tensors has
the type `TensorList`, lists of dims and of strides, and its tensors' type as the concrete value, where `''` is
`float`. A number, word or list has the type `Scalar` or `ScalarList`, and a value such as `'1'`, `'tanh'` or `'[2,
2]'`. An absent argument has the type `''`.

A line may call an op that neither changes nor aliases an argument, and is not random. The op must be elementwise, a
reduction, a product, a convolution, a norm, softmax, pooling, attention without dropout, resizing, a loss, sorting,
an embedding or data movement.

Among equal elements, any index is accepted. Where torch sums in 16 bits, the tolerance allows for it. Products,
convolutions and attention count their multiply-adds, and other arithmetic counts one FLOP for each element.
`--max-batch` shrinks only convolution, attention, `bmm`, pooling, and batch, instance and group norm.
"""

from registry.op import Op
from registry.ops.aten import eager, products  # noqa: F401 (eager registers the implementations)
from registry.ops.aten.calls import parse, to_aten
from registry.ops.aten.notation import Operand, write_lists
from registry.ops.aten.prepare import prepare
from registry.ops.aten.reference import reference, scratch_bytes, settle_ties
from registry.ops.aten.signature import shrink
from registry.tensors import dense_strides


def _line(name: str, *values: object) -> str:
    return f"aten::{name} {write_lists(values)}"


def _tensor(*shape: int, dtype: str = "float32") -> Operand:
    return Operand(dtype, shape, dense_strides(shape))


_HEADS, _SHARED_HEADS = _tensor(2, 4, 6, 8), _tensor(2, 2, 6, 8)

OP = Op(
    name="aten::",
    summary="Functional ATen ops, as torch.profiler records them",
    commands={},
    directions=("fwd",),
    flags=None,
    parse=parse,
    reference=reference,
    prepare=prepare,
    settle_ties=settle_ties,
    shrink=shrink,
    scratch_bytes=scratch_bytes,
    to_aten=to_aten,
    canonical=products.canonical,
    restate=products.restate,
    examples=(
        _line("mm", Operand("bfloat16", (8, 12), (1, 8)), Operand("bfloat16", (12, 5), (8, 1))),
        _line("addmm", _tensor(5), _tensor(4, 3), _tensor(3, 5), 2, 0.5),
        _line("argmax", _tensor(3, 200, dtype="bfloat16"), 1, False),
        _line("div", _tensor(3, 4, dtype="float16"), _tensor(4, dtype="float16")),
        _line("cat", (_tensor(2, 3), _tensor(2, 5)), 1),
        _line("embedding", _tensor(7, 4), _tensor(2, 3, dtype="int64")),
        _line("batch_norm", _tensor(3, 4, 5), *[_tensor(4)] * 4, True, 0.1, 1e-5, True),
        _line("max_pool2d_with_indices", _tensor(2, 3, 7, 6), [3, 3], [2, 2], [1, 1]),
        _line("scaled_dot_product_attention", _HEADS, _HEADS, _HEADS, _tensor(6, 6, dtype="bool")),
        _line(
            "scaled_dot_product_attention", _HEADS, _SHARED_HEADS, _SHARED_HEADS, None, 0.0, True, None, True
        ),
    ),
)
