"""Products of 8-bit and 4-bit floats with scales.

`--dtype` is `e4m3fn` or `e5m2` (OCP), `e4m3fnuz` or `e5m2fnuz` (MI300), or `fp4`, which has two values in a `uint8`
with the low half first. `--scale` is `tensor`, `row`, `group` (1x128), `block` (1x128 for a and 128x128 for b) or
`mx` (an e8m0 scale for every 32). `--b_dtype` and `--b_scale` give b its own. A layout is `row` or `column`.

The scales lie as cuBLAS reads them. 1x128 scales are column-major. Each row of 128x128 scales is padded to a
multiple of 4, with values that a kernel must ignore.

`--fast_accum` is PyTorch's `use_fast_accum`. NVIDIA's kernel then keeps about 14 bits of the sum, so the limit on
the RMS error grows with `k`, to about 2% at 4,096.

By PyTorch's source, an H100 emulates the `fnuz` formats and MX scales. An MI300X emulates the default format, and
group, block and MX scales. A CPU emulates group, block and MX scales.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from registry.blas import MX, PER_TENSOR, PER_VECTOR, BlasCall, Scale
from registry.dtypes import COMMON_FLOATS, SCALAR_TYPES, UNIT_ROUNDOFF
from registry.errors import Unsupported
from registry.problems.built_in import BuiltIn, Float, Layout, Size, laid_out, layout_of, normal, require
from registry.problems.case import ProblemCase
from registry.problems.keywords import DtypeReader
from registry.target import Target
from registry.tensors import Tensor, TensorSpec

FP4 = "float4_e2m1fn_x2"
_FORMATS = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", FP4)
_FP4_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_SCALES = {
    "tensor": PER_TENSOR,
    "row": PER_VECTOR,
    "group": Scale(1, 128),
    "block": Scale(128, 128),
    "mx": MX,
}
_BLOCK_PADDING = 4  # cuBLAS reads the scales of square blocks in rows of a multiple of this length.
_RECIPES = {4: "group", 5: "block"}  # These are values of `torch.nn.functional.ScalingType`.

Format = Annotated[Any, DtypeReader(*_FORMATS)]
Scaling = Literal["tensor", "row", "group", "block", "mx"]


def inputs(
    m: Size = 128,
    n: Size = 1024,
    k: Size = 1024,
    dtype: Format = "float8_e4m3fn",
    scale: Scaling = "tensor",
    out_dtype: Float = "bfloat16",
    bias: bool = False,
    b_dtype: Format = None,
    b_scale: Scaling = None,  # type: ignore[assignment]
    a_layout: Layout = "row",
    b_layout: Layout = "row",
    fast_accum: bool = False,
) -> tuple[Any, ...]:
    """Returns the two quantized operands, their scales, the bias, the scales' block sizes and the output dtype."""
    a_block, b_block = _SCALES[scale], _SCALES[b_scale or scale]
    if scale == "block" and not b_scale:  # As in DeepSeek-V3, only the weights have square blocks.
        a_block = _SCALES["group"]
    a, a_scales = _factor(m, k, dtype, a_block)
    b, b_scales = _factor(n, k, b_dtype or dtype, b_block)
    added = normal(n, dtype=out_dtype) if bias else None
    blocks = a_block[:2], b_block[:2]
    return laid_out(a, a_layout), laid_out(b, b_layout), a_scales, b_scales, added, blocks, out_dtype


def _factor(rows: int, k: int, dtype: Any, block: Scale) -> tuple[Tensor, Tensor]:
    """Returns one operand and its scales, which keep a sum near 1.

    The scales differ by up to 8 times, so that a kernel that reads a neighbour's scale fails.

    The scales are laid out as cuBLAS reads them: by column for groups, and in padded rows for blocks.
    """
    import torch

    counts = [-(-size // (step or size)) for size, step in ((rows, block.outer), (k, block.inner))]
    if block == _SCALES["block"]:
        counts[1] += -counts[1] % _BLOCK_PADDING
    scales = torch.exp2(3 * torch.rand(counts) - 1.5) / k**0.25
    scales = laid_out(scales, "column") if block == _SCALES["group"] else scales
    if str(dtype).endswith(FP4):
        require(k % 2 == 0, "4-bit floats are stored in pairs, so -k must be even")
        return torch.randint(256, (rows, k // 2), dtype=torch.uint8), (scales / 4).to(
            getattr(torch, block.dtype)
        )
    return normal(rows, k, dtype=dtype, deviation=16), (scales / 16).to(getattr(torch, block.dtype))


def _dequantized(values: Tensor, scales: Tensor, block: tuple[int, int]) -> Tensor:
    import torch

    if values.dtype == torch.uint8:  # The low half of a byte comes first.
        table = torch.tensor([*_FP4_VALUES, *(-value for value in _FP4_VALUES)], device=values.device)
        values = table[torch.stack([values & 15, values >> 4], -1).flatten(1).long()]
    scales = scales.float()
    for axis, step in enumerate(block):
        if step > 1:
            scales = scales.repeat_interleave(step, axis).narrow(axis, 0, values.shape[axis])
    return values.float() * scales


def scaled_mm(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Tensor | None, blocks: Any, out_dtype: Any
) -> Tensor:
    """a[m, k] @ b[n, k].T in fp8, MXFP8 or MXFP4, with scales per tensor, row or block"""
    product = _dequantized(a, a_scale, blocks[0]) @ _dequantized(b, b_scale, blocks[1]).T
    return (product if bias is None else product + bias).to(out_dtype)


def _device_kernel(case: ProblemCase, target: Target) -> Callable[..., Tensor]:
    import torch

    if "mx" in (case.scale, case.b_scale) and target.kind == "cuda":
        raise Unsupported("NVIDIA's kernel takes its scales in a tiled order")
    is_mx, fast_accum = case.scale == "mx", case.fast_accum
    if "block" in (case.scale, case.b_scale) and target.kind == "cuda":
        return _block_kernel(case)

    def call(
        a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Any, blocks: Any, out: Any
    ) -> Tensor:
        if a.dtype == torch.uint8:
            a, b = a.view(torch.float4_e2m1fn_x2), b.view(torch.float4_e2m1fn_x2)
        b_scale = b_scale if is_mx else b_scale.T
        return torch._scaled_mm(a, b.T, a_scale, b_scale, bias, out_dtype=out, use_fast_accum=fast_accum)

    return call


def _block_kernel(case: ProblemCase) -> Callable[..., Tensor]:
    """Returns a call of `_scaled_mm_v2`, which takes padded scales.

    `_scaled_mm` would hand cuBLAS unpadded ones.
    """
    import torch

    scalings = (case.scale, case.b_scale) if case.b_scale else ("group", "block")
    if set(scalings) != {"group", "block"}:
        raise Unsupported("NVIDIA's kernel takes square blocks only with groups for the other factor")
    codes = {name: code for code, name in _RECIPES.items()}
    a_recipe, b_recipe = ([codes[name]] for name in scalings)
    a_has_blocks, fast_accum = scalings[0] == "block", case.fast_accum

    def call(
        a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Any, blocks: Any, out: Any
    ) -> Tensor:
        a_scale, b_scale = (a_scale.T, b_scale) if a_has_blocks else (a_scale, b_scale.T)
        return torch.ops.aten._scaled_mm_v2(
            a, b.T, [a_scale], a_recipe, [], [b_scale], b_recipe, [], bias, out, [], fast_accum
        )

    return call


def _limits(case: ProblemCase, output: TensorSpec) -> tuple[float, float] | None:
    """Returns error limits that allow for NVIDIA's 8-bit tensor cores, which keep about 14 bits of a partial sum.

    Fast accumulation never moves that sum to float32. Each product then loses bits at random, and the sum
    is cut towards zero after every 32 products, so the error grows with k.
    """
    if not case.fast_accum:
        return (2.0**-11, 2.0**-8) if output.dtype == "float32" else None
    rms = 2 * UNIT_ROUNDOFF[output.dtype] + fast_accumulation_error(case.k)
    return rms, 8 * rms


def fast_accumulation_error(k: int) -> float:
    """Returns a bound on the RMS error of a sum of k products that stays in NVIDIA's 8-bit tensor cores."""
    return min(2.0**-13 * k**0.5 + 2.0**-19 * k, 2.0**-4)


def _canonical(values: dict[str, Any]) -> dict[str, Any]:
    same = {
        f"b_{name}": None for name in ("dtype", "scale") if values[f"b_{name}"] == values[name] != "block"
    }
    is_deepseek = (values["scale"], values["b_scale"]) == ("group", "block")
    return values | same | ({"scale": "block", "b_scale": None} if is_deepseek else {})


def _from_blas(call: BlasCall) -> Sequence[ProblemCase]:
    """Returns the case for a BLAS call, if there is one.

    BLAS is column-major, so its B is our a. A product without scales runs with one scale per operand.
    """
    names = {block: name for name, block in _SCALES.items()} | {None: "tensor"}
    types = call.b_dtype or call.dtype, call.dtype
    is_known = {*types} <= {*_FORMATS} and {call.a_scale, call.b_scale} <= names.keys()
    if not (is_known and call.out_dtype in COMMON_FLOATS and call.is_plain and not call.groups):
        return []
    if call.bias_dtype not in ("", call.out_dtype):
        return []
    n, m, k = call.sizes
    return [
        PROBLEM.case(
            m=m,
            n=n,
            k=k,
            dtype=types[0],
            b_dtype=types[1],
            out_dtype=call.out_dtype,
            scale=names[call.b_scale],
            b_scale=names[call.a_scale],
            bias=bool(call.bias_dtype),
            a_layout="row" if call.transposes[1] == "N" else "column",
            b_layout="row" if call.transposes[0] == "T" else "column",
        )
    ]


def _from_call(*values: Any, recipes: tuple[Any, Any] = (None, None)) -> ProblemCase:
    a, b, a_scale, b_scale, bias, out_code, fast_accum = values
    (m, k), n = a.shape, b.shape[1]
    out_dtype = SCALAR_TYPES.get(out_code, a.dtype)
    require(a.dtype in _FORMATS and out_dtype in COMMON_FLOATS, "is supported from fp8 to 16 or 32 bits only")

    def scaling(scale: Any, rows: int, recipe: Any) -> str:
        """A recipe is more exact than a count of scales, which padding changes."""
        if recipe in _RECIPES:
            return _RECIPES[recipe]
        groups = -(-k // 128)
        by_count = {-(-rows // 128) * groups: "block", rows * groups: "group"}
        by_count |= {rows: "row", 1: "tensor"} if scale.elements == max(scale.shape, default=1) else {}
        require(scale.dtype == MX.dtype or scale.elements in by_count, "has scales of an unknown form")
        return "mx" if scale.dtype == MX.dtype else by_count[scale.elements]

    scales = scaling(a_scale, m, recipes[0]), scaling(b_scale, n, recipes[1])
    return PROBLEM.case(
        m=m,
        n=n,
        k=k,
        dtype=a.dtype,
        b_dtype=b.dtype,
        out_dtype=out_dtype,
        scale="row" if scales == ("tensor", "row") and m == 1 else scales[0],
        b_scale=scales[1],
        a_layout=layout_of(a.strides),
        b_layout=layout_of(b.strides[::-1]),
        bias=hasattr(bias, "shape"),
        fast_accum=fast_accum is True,
    )


def _from_call_with_recipes(values: Sequence[Any]) -> ProblemCase:
    a, b, a_scale, a_recipe, _, b_scale, b_recipe, _, bias, out_code, _, fast_accum = values[:12]
    scales, recipes = (_only(a_scale), _only(b_scale)), (_only(a_recipe), _only(b_recipe))
    return _from_call(a, b, *scales, bias, out_code, fast_accum, recipes=recipes)


def _only(value: Any) -> Any:
    is_list = type(value) in (tuple, list)
    require(not is_list or len(value) == 1, "has two levels of scales, which is not supported")
    return value[0] if is_list else value


PROBLEM = BuiltIn("scaled_mm", scaled_mm, inputs, canonical=_canonical, weights=("b", "b_scale"))
PROBLEM.built_by(_device_kernel, is_probed=True)
PROBLEM.emulated_by(scaled_mm)

OP = PROBLEM.as_op(
    from_blas=_from_blas,
    stated_limits=_limits,
    from_calls={
        "aten::_scaled_mm": lambda values: _from_call(*values[:5], *values[6:8]),
        "aten::_scaled_mm_v2": _from_call_with_recipes,
    },
    examples=(
        "scaled_mm -m 16 -n 32 -k 64",
        "scaled_mm -m 16 -n 32 -k 64 --dtype float8_e4m3fnuz --scale row --bias",
        "scaled_mm -m 5 -n 160 -k 320 --scale block --out_dtype float32",
        "scaled_mm -m 5 -n 32 -k 96 --scale mx",
        "scaled_mm -m 5 -n 32 -k 96 --scale mx --dtype fp4 --out_dtype float16",
    ),
)
