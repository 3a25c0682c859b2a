"""Each library's own way of writing a call, against the command that says the same."""
# ruff: noqa: E501 (a sample stays on one line, as in its log)

import bz2
import gzip
import json
import lzma
import random
import re

import pytest

import farm
from farm.inputs.compression import zstd
from tests.checks import only_case

LT = "hipblaslt-bench -r bf16_r --transA T -m 88 -n 36 -k 52"
PADDED = "rocblas-bench -f gemm -r s --transposeB T -m 26 -n 18 -k 14 --lda 32 --ldb 18 --ldc 26 --beta 1"
BATCHED = "hipblaslt-bench -r f16_r -m 28 -n 22 -k 20 --batch_count 5"
LINEAR = "MIOpenDriver gemmbfp16 -m 7 -n 88 -k 52 -v 1 -F 1"
TRACE = (
    "[2026-01-05 09:00:00][{library}][7][Trace][{function}] A=0X10 Adesc=[type=R_16BF rows=52 cols=88 ld=52] "
    "B=0X20 Bdesc=[type=R_16BF rows=52 cols=36 ld=52] C=0X30 Cdesc=[type=R_16BF rows=88 cols=36 ld=88] "
    "D=0X30 Ddesc=[type=R_16BF rows=88 cols=36 ld=88] computeDesc=[computeType=COMPUTE_32F scaleType=R_32F {more}] beta=0"
)
CUBLAS = TRACE.format(
    library="cublasLt", function="cublasLtMatmul", more="transa=OP_T epilogue=EPILOGUE_GELU_BIAS"
)
HIPBLAS = TRACE.format(
    library="HIPBLASLT", function="rocblaslt_matmul", more="transA=OP_T transB=OP_N biasPointer=0x0"
)
AITER = "(Worker_TP{0} pid=1{0}) [aiter] shape is M:7, N:88, K:52 dtype='torch.bfloat16' otype='torch.bfloat16' bias=False"
GEMM = "MIOpenDriver gemm -m 24 -n 24 -k 24 -F 1"

SAMPLES = {
    "rocblas.yaml": (
        """- { rocblas_function: "rocblas_sgemm", transA: 'N', transB: T, M: 26, N: 18, K: 14, lda: 32, beta: 1.0, call_count: 3 }\n"""
        "- {rocblas_function: rocblas_hgemm_strided_batched, transA: N, M: 28, N: 22, K: 20, batch_count: 5, iters: 9}",
        [(PADDED, 3), (BATCHED, 1)],
    ),
    "hipblaslt.yaml": (
        "- { function: matmul, M: 88, N: 36, K: 52, transA: T, transB: N, stride_a: 0, bias_vector: false, bias_type: f32_r, "
        "a_type: bf16_r, b_type: bf16_r, c_type: bf16_r, d_type: bf16_r, compute_type: c_f32_r, kernel_name: Cijk, call_count: 11 }\n"
        "- { function: matmul, m: 8, n: 3, k: 16, m: 8, n: 5, k: 16, transA: T, grouped_gemm: true, call_count: 2 }",
        [(LT, 11), ("grouped_mm --sizes 3,5 -n 8 -k 16 --dtype float16", 2)],
    ),
    "rocblas.log": (
        "rocblas_create_handle,atomics_allowed\nrocblas_set_stream,0x1,atomics_allowed\n"
        + "rocblas_sgemm,N,T,26,18,14,1,0x10,32,0x20,18,1,0x30,26,atomics_allowed\n" * 2
        + "rocblas_gemm_ex,T,N,88,36,52,1,0x1,bf16_r,52,0x2,bf16_r,52,0,0x3,bf16_r,88,0x3,bf16_r,88,f32_r,0,0,none\n"
        "rocblas_hgemm_strided_batched,N,N,28,22,20,1,0x1,28,560,0x2,20,440,0,0x3,28,616,5,atomics_allowed",
        [(PADDED, 2), (LT, 1), (BATCHED, 1)],
    ),
    "cublas.log": (
        f"{CUBLAS.replace('[Trace]', '[Api]')}\n{CUBLAS}",
        [(f"{LT} --bias_vector --activation_type gelu", 1)],
    ),
    "logged twice.log": (f"{HIPBLAS}\n{LT}\n{HIPBLAS}\n{LT}\n{LT}", [(LT, 3)]),
    "tunableop.csv": (
        "Validator,PT_VERSION,2.11.0\nGemmTunableOp_BFloat16_TN,tn_88_36_52,Default,inf\n"
        "GemmAndBiasTunableOp_BFloat16_TN ,tn_88_36_52_ld_52_52_88\n"
        "GemmStridedBatchedTunableOp_Half_NN,nn_28_22_20_B_5_ld_28_20_28,Gemm_Rocblas_-12,0.02\n"
        "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_48_16_32_ld_32_32_48_rw_1_bias_BFloat16",
        [
            (LT, 1),
            (f"{LT} --bias_vector", 1),
            (BATCHED, 1),
            ("scaled_mm -m 16 -n 48 -k 32 --scale row --bias", 1),
        ],
    ),
    "bf16_untuned_gemm.csv": ("gfx,cu_num,M,N,K,bias\ngfx942,304,7, 88, 52,False", [(LINEAR, 1)]),
    "a8w8_blockscale_untuned_gemm.csv": (
        "M,N,K\n7,128,256",
        [("scaled_mm -m 7 -n 128 -k 256 --scale block", 1)],
    ),
    "fmoe.csv": (
        "token,model_dim,inter_dim,expert,topk,act_type,q_type\n4,32,16,8,2,ActivationType.Silu,QuantType.No",
        [("routed_moe --tokens 4 --hidden 32 --intermediate 16", 1)],
    ),
    "server.log": (f"{AITER.format(0)}\n{AITER.format(1)}", [(LINEAR, 1)]),
    "operators.txt": (
        "Operator: aten.sum.SymInt\ncnt: 6, ((T([4, 9], f16, stride=(1, 4)), [0], True), {})\n"
        "Operator: aten.t.default\ncnt: 2, ((T([4, 9], f16),), {})",
        [
            (
                """aten::sum "[[4, 9], [], []]" "['c10::Half', 'ScalarList', 'Scalar']" "[[1, 4], [], []]" "['', '[0]', 'True']" """,
                6,
            )
        ],
    ),
    "script.sh": (f"bench=./rocblas-bench\n${{bench}} {PADDED.partition(' ')[2]}", [(PADDED, 1)]),
    "kernels.csv": (f'kernel,note,Total calls\n{GEMM},"one\ntwo",900', [(GEMM, 900)]),
    "parsed.jsonl": (json.dumps({"key": "0", "count": 900, "command": GEMM}), [(GEMM, 900)]),
    "rows.jsonl": (
        (json.dumps({"key": "0", "status": "ok", "count": 9, "command": GEMM}) + "\n") * 2,
        [(GEMM, 9)],
    ),
    "parsed.txt": (f"208e70857eb3b911  gemm  fwd  float32  24x24    900  {GEMM}", [(GEMM, 900)]),
}


def parsed(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return farm.parse(tmp_path / name)


def counts(workload):
    return [(case.key, case.count) for case in workload.cases]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("name", SAMPLES)
def test_a_format_gives_the_case_of_the_command_that_says_the_same(tmp_path, name, line_end):
    text, expected = SAMPLES[name]
    found = parsed(tmp_path, name, "\ufeff" + text.replace("\n", line_end))
    assert not found.rejected
    assert counts(found) == [(only_case(line).key, count) for line, count in expected]


def test_formats_mix_in_one_log(tmp_path):
    names = ("rocblas.yaml", "cublas.log", "server.log", "tunableop.csv", "rocblas.log")
    found = parsed(tmp_path, "all.log", "\n".join(SAMPLES[name][0] for name in names))
    assert sum(case.count for case in found.cases) == sum(
        count for name in names for _, count in SAMPLES[name][1]
    )


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_line_never_raises(tmp_path, name):
    chance, lines = random.Random(0), []
    for line in SAMPLES[name][0].splitlines():
        lines.append(line)
        for _ in range(25):
            at = chance.randrange(len(line))
            lines.append(
                line[:at]
                + chance.choice(["", ",", "{", "]", "-1", "9" * 30, "\0", " "])
                + line[at + chance.choice([1, 4, 999]) :]
            )
    assert parsed(tmp_path, name, "\n".join([SAMPLES[name][0], *lines])).cases


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('- { rocblas_function: "rocblas_sgemv", M: 3, N: 2 }', "rocBLAS YAML: .*'gemv' is not supported"),
        ("- { function: matmul, M: 3, N: 2", "hipBLASLt YAML: .*whole"),
        ("- { function: matmul, matrix_size: [1, 2] }", "templates"),
        ("rocblas_sgemm,N,T,26,18,14,1", "rocBLAS trace: .*cut short"),
        ("rocblas_strsm,L,U,N,N,3,2,1", "rocBLAS trace: .*not supported"),
        (CUBLAS.replace("GELU_BIAS", "DGELU"), "cublasLt trace: EPILOGUE_DGELU is valid, but not"),
        (CUBLAS.replace("ld=52]", "ld=52 order=ORDER_ROW]"), "order=ORDER_ROW is not supported"),
        ("GemmTunableOp_Half_TN,tn_88_36", "TunableOp: .*cut short"),
        ("cnt: 1, ((__import__('os'),), {})", "no line such as"),
        (GEMM.encode("utf-16-le").decode(), "UTF-16"),
    ],
)
def test_an_entry_that_cannot_run_is_rejected_with_its_format_and_reason(tmp_path, line, cause):
    (rejection,) = parsed(tmp_path, "a.log", f"{GEMM}\n" * 20 + line).rejected
    assert re.search(cause, rejection.cause)


@pytest.mark.parametrize("text", [f"{GEMM},900", f"command,hits\n{GEMM},900"])
def test_a_number_that_may_be_a_count_is_pointed_out(tmp_path, text):
    found = parsed(tmp_path, "a.csv", text)
    assert found.cases[0].count == 1 and "count" in found.warnings[0]


@pytest.mark.parametrize("codec", [gzip, bz2, lzma, zstd])
def test_a_compressed_file_is_read_whole_or_refused(tmp_path, codec):
    packed = codec.compress(f"{GEMM}\n".encode() * 5000)
    assert counts(parsed(tmp_path, "log", packed)) == [(only_case(GEMM).key, 5000)]
    with pytest.raises(farm.FarmError, match="not a whole compressed file"):
        parsed(tmp_path, "log", packed[:-9])


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("spelt", [str, str.upper, str.lower])
def test_an_aiter_table_may_have_any_delimiter_case_and_order(delimiter, spelt, tmp_path):
    titles, row = "bias dtype outdtype bpreshuffle K N M", "False torch.bfloat16 torch.bfloat16 False 52 88 7"
    (file := tmp_path / "shapes.csv").write_text(f"{spelt(titles)}\n{row}\n".replace(" ", delimiter))
    assert [each.key for each in farm.parse(file).cases] == [only_case(LINEAR).key]
