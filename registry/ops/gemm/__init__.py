"""Matrix products, from MIOpenDriver, BOO, rocblas-bench and hipblaslt-bench lines.

A case computes `y = activation(alpha * a @ b + beta * c + bias)`. The result is a new tensor, so with a beta the
time includes PyTorch's copy of `c`. A batch above 1 is a leading dimension. Transposes and `-C` change only strides,
and spellings with the same strides share a key.

`-F 2` gives the direction `bwd`, and in the BOO dialect `-F 3` gives `wrw`. BOO reads `--a_w` as m and `--a_h` as k,
which is the reverse of MIOpenDriver.

A line of rocblas-bench or hipblaslt-bench is a column-major case, and is read as its client would run it. farm runs
`gemm`, `gemm_batched` and `gemm_strided_batched`, each also with `_ex`, and hipBLASLt's `matmul`. If a line leaves
them out, rocblas-bench takes 128 for a leading dimension, 16,384 for a batch stride and the compute type of `-r`.
hipblaslt-bench takes packed matrices and the usual compute type of A, but beside `--any_stride` it takes 0 for the
batch strides of A and B. Of a size that is given twice, rocblas-bench takes the last. hipblaslt-bench takes the
first, or one for each group with `--grouped_gemm`.

Both clients raise a leading dimension that is too small. Unless `--any_stride` is given, they also raise a batch
stride that is below a whole matrix, which rocblas-bench does only for C and D. farm warns when it raises a stated
value. A batch stride of 0 that stays repeats an input, and results that overlap are rejected.

`f8_r` and `bf8_r` are the OCP types, and `f8_fnuz_r` and `bf8_fnuz_r` the FNUZ types. `--compute_type xf32_r` and
`--math_mode 1` allow TF32. 16-bit products are always summed in float32, and a float32 result of theirs needs a GPU.
`--activation_type` is `relu`, `gelu` (the tanh form) or `swish`, and is a kernel of its own unless a compiler fuses
it. A batch of pointers runs as a strided batch.

Products of 8-bit and 4-bit floats become `scaled_mm`, and grouped products become `grouped_mm`, if their matrices
are packed and they have at most scales and a bias. The others of these are rejected or unsupported. So are complex
types, 6-bit floats, `clamp`, `sigmoid`, `--compute_input_type*`, a bias for each batch, amax, `--use_e`,
`--gradient`, swizzles, factors or results of different types, and int8 with a batch or an epilogue.

A case's canonical command is a MIOpenDriver line if one can say the same, and otherwise a BLAS line.
"""

from collections.abc import Sequence

from registry.op import Command, Op
from registry.ops.gemm import blas_clients, driver, drop_in, eager  # noqa: F401 (the last two register implementations)
from registry.ops.gemm.reference import reference, slices
from registry.ops.gemm.signature import BLAS_COMMANDS, DRIVER_COMMANDS, Gemm
from registry.signature import Signature


def _parse(command: Command) -> Sequence[Signature]:
    return blas_clients.parse(command) if command.name in BLAS_COMMANDS else [driver.parse(command)]


OP = Op(
    name="gemm",
    summary="Matrix product: transposed, strided, batched, with alpha, beta, bias and activation",
    commands=DRIVER_COMMANDS | BLAS_COMMANDS,
    directions=("fwd", "bwd", "wrw"),
    flags=None,  # Each program has a table of its own.
    parse=_parse,
    reference=reference,
    slices=slices,
    shrink=Gemm.with_batch_at_most,
    canonical=Gemm.canonical,
    restate=lambda problem: [problem] if isinstance(problem, Gemm) else [],
    examples=(
        "gemm -m 12 -n 20 -k 9",
        "gemmfp16 -m 7 -n 5 -k 33 -u 1 -A -0.5",
        "gemmbfp16 -m 7 -n 5 -k 16 -v 1 -b 3 -A 2 -B 0.5",
        "gemm -m 6 -n 9 -k 4 -C 1 -v 1 -B 1",
        "iree-boo-driver gemm --a_w 6 --a_h 10 --b_w 7 --transA 1 -F 2",
        "iree-boo-driver gemmfp16 --a_w 6 --a_h 10 --b_w 7 -F 3",
        "rocblas-bench -f gemm -r d --transposeA T -m 6 -n 5 -k 4 --lda 7 --ldb 9 --ldc 8 --beta 2",
        "rocblas-bench -f gemm_strided_batched -m 6 -n 5 -k 4 --ldc 6 --stride_a 0 --stride_c 40 --batch_count 3",
        "rocblas-bench -f gemm_ex -r i8_r --c_type i32_r --d_type i32_r -m 24 -n 32 -k 16 --beta 2",
        "hipblaslt-bench -m 6 -n 5 -k 8 --transA T --bias_vector --activation_type gelu",
        "hipblaslt-bench -r bf16_r -m 6 -n 5 -k 8 --batch_count 2 --beta 1 --ldd 8 --bias_vector "
        "--bias_type f32_r --activation_type relu",
        "hipblaslt-bench -r f32_r --compute_type xf32_r -m 6 -n 5 -k 8",
    ),
)
