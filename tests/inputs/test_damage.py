"""A cut line, a damaged archive or an enormous sweep never gives a wrong case, loses lines or ends in a traceback."""

import bz2
import gzip
import json
import lzma
import zlib

import pytest

from farm.core.errors import FarmError
from farm.inputs.compression import zstd
from tests.inputs.test_formats import AITER, CUBLAS

GEMM = "MIOpenDriver gemm -m 24 -n 24 -k 24 -F 1"
LOGGED = (
    "MIOpen(HIP): Command [LogCmdConvolution] MIOpenDriver conv -n 2 -c 14 -H 19 -W 19 -k {} -y 1 -F 1 -t 1"
)
CLIENT = (
    "hipblaslt-bench --api_method c -m 16 -n 24 -k {} --lda 32 --transB T --beta 1 --a_type bf16_r --b_type bf16_r "
    "--c_type bf16_r --d_type bf16_r --activation_type relu"
)
CODECS = pytest.mark.parametrize("codec", [gzip, bz2, lzma, zstd], ids=["gzip", "bzip2", "xz", "zstd"])


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("a.csv", "", "GemmTunableOp_float_TN,tn_96_40_{}_ld_64_64_128"),
        ("a.csv", "", "GemmStridedBatchedTunableOp_float_TN,tn_96_40_{}_B_12_ld_64_64_96,Default,0.1"),
        ("a.log", "", LOGGED),
        ("a.log", "", CLIENT),
        ("a.txt", "", "MIOpenDriver conv -n 2 -c 14 -H 19 -W 19 -F 1 -k {}"),
        (
            "a.log",
            "",
            "rocblas_sgemm_strided_batched,N,N,8,8,{},1,0x1,8,512,0x2,64,512,0,0x3,8,64,12,atomics",
        ),
        ("a.log", "", CUBLAS.replace("52", "{0}").replace("beta=0", "alpha=1 beta=0.5 stream=0")),
        ("a.log", "", AITER.format(0).replace("52", "{}").replace("False", "True, bpreshuffle=False")),
        ("a.jsonl", "", "{{" + json.dumps({"count": 3, "command": "MIOpenDriver gemm -m 8 -k {}"})[1:] + "}"),
        ("bf16_untuned_gemm.csv", "M,N,K\n", "16,24,{}"),
        ("bf16_untuned_gemm.csv", "M,N,K,bias\n", "16,24,{},True"),
    ],
    ids=lambda value: value[:12],
)
def test_a_last_line_cut_anywhere_is_rejected_or_marked_or_gives_the_whole_case(read, name, header, line):
    first, last = f"{header}{line.format(48)}\n", line.format(56)
    whole = {case.key for case in read(f"{first}{last}\n", name).cases}
    assert len(whole) == 2
    for length in range(1, len(last)):
        for case in read(first + last[:length], name).cases:
            assert case.key in whole or "without a line end" in (case.guessed or ""), last[:length]
    assert {case.key for case in read(first + last, name).cases} == whole


@pytest.mark.parametrize(
    ("last", "is_marked"),
    [("-n 8 -k 5", True), ("-n 9 -k 56", True), ("-n 8 -k 5 -F 1", False), ("-n 8 -k 56 -F 1", False)],
)
def test_the_last_line_of_a_list_is_marked_only_if_it_looks_cut(read, last, is_marked):
    text = f"MIOpenDriver gemm -m 8 -n 8 -k 56 -F 1\nMIOpenDriver gemm -m 8 {last}"
    assert bool(read(text).cases[-1].guessed) == is_marked
    assert not read(f"{text}\n").cases[-1].guessed


def packed_streams(codec):
    return [codec.compress(f"{GEMM}\n".encode() * count) for count in (9000, 1, 20)]


@CODECS
@pytest.mark.parametrize("padding", [b"", bytes(70_000)], ids=["joined", "padded"])
def test_every_stream_of_an_archive_is_read(read, codec, padding):
    (case,) = read(padding.join([*packed_streams(codec), codec.compress(b""), b""]), "log").cases
    assert case.count == 9021


@CODECS
@pytest.mark.parametrize("damage", ["header", "cut", "garbage", "text"])
def test_damage_after_the_first_stream_is_an_error_that_names_the_file(read, codec, damage):
    first, second, third = packed_streams(codec)
    rest = {
        "header": b"?" + second[1:] + third,
        "cut": second[:-3],
        "garbage": b"\0\0x",
        "text": GEMM.encode(),
    }
    with pytest.raises(FarmError, match="log is not a whole compressed file"):
        read(first + rest[damage], "log")


def test_bzip2_is_recognised_at_every_level(read):
    assert read(bz2.compress(GEMM.encode(), 1), "log").cases


def test_an_xz_header_that_asks_for_four_gibibytes_is_refused(read):
    packed = bytearray(lzma.compress(GEMM.encode()))
    # The block header is bytes 12 to 23. It has the dictionary's size in byte 16, and ends in a checksum.
    packed[16] = 40
    packed[20:24] = zlib.crc32(packed[12:20]).to_bytes(4, "little")
    with pytest.raises(FarmError, match=r"a\.xz .*[Mm]emory"):
        read(bytes(packed), "a.xz")


@pytest.mark.parametrize(
    "value",
    ["1" + "{1..999999999999999999}" * 300, "0" * 90_000 + "{1..1000000}", "{1..1000000} -t " + "0" * 90_000],
    ids=["many", "long", "beside"],
)
def test_an_enormous_sweep_costs_only_its_own_line(read, value):
    workload = read(f"gemm -n 8 -k 8 -m {value}\n{GEMM}\n")
    (rejection,) = workload.rejected
    assert "the braces give" in rejection.cause and len(workload.cases) == 1
