"""Matrix products, from MIOpenDriver, BOO, rocblas-bench and hipblaslt-bench lines."""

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
