"""What the author reads when a native build fails, and what the compiler says of GPU kernels."""

import random
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from farm.core.errors import FarmError
from farm.kernels.backend import CompileError
from farm.kernels.native.compiling.build import built_library
from farm.kernels.native.compiling.diagnostics import MOST_CHARACTERS, diagnostic
from farm.kernels.native.compiling.gpu_code import for_target, kernel_resources
from farm.kernels.native.compiling.layout import Layout
from farm.kernels.native.context import building_for
from farm.kernels.native.description import KernelResources, NativeBuild, SourceText
from registry import Target, Unsupported
from tests.files import write
from tests.kernels.native.builds import cache, needs_gcc, of_folder, of_text, script

__all__ = ["cache"]
pytestmark = [needs_gcc, pytest.mark.usefixtures("cache")]
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")

H100, MI300 = Target("cuda", "sm_90"), Target("rocm", "gfx942")
KERNELS = """
#ifdef __CUDA_ARCH__
#include "device.h"
#else
#include "host.h"
#endif
template <int A, int B> __global__ void tiled(float *p) {
  __shared__ float tile[A * B];
  tile[threadIdx.x] = *p;
  __syncthreads();
  *p = tile[1];
}
template __global__ void tiled<SHAPE>(float *);
extern "C" __global__ void __launch_bounds__(1024, 2) crowded(volatile float *p) {
  float held[64];
  for (int i = 0; i < 64; i++) held[i] = p[i];
  for (int i = 0; i < 64; i++) p[i] = held[63 - i];
}
"""


def message_of(build):
    with pytest.raises(CompileError) as caught:
        built_library(build)
    return str(caught.value)


def test_the_first_error_comes_first_at_the_authors_line(tmp_path, monkeypatch):
    errors = "".join(f"int f{n}(void) {{ return missing{n}{'x' * 900}; }}\n" for n in range(40))
    write(
        tmp_path, {"src/k.c": '#warning "an error: not really"\n#include "a.h"\n', "src/a.h": f"\n{errors}"}
    )
    monkeypatch.chdir(tmp_path)
    message = message_of(of_folder(tmp_path))
    assert message.startswith("src/a.h:2:23: error: 'missing0") and message.endswith(" more")
    assert len(message) <= MOST_CHARACTERS
    assert not any(noise in message for noise in ("not really", "folder0", "farm-native", "-fPIC"))


def test_an_error_inside_a_library_names_the_authors_line(tmp_path):
    write(tmp_path, {"include/lib.h": "template <class T> T twice(T x) { return x + x; }"})
    text = SourceText("k.cpp", "#include <lib.h>\nstruct A {};\nA f() { return twice(A()); }", "answer.py")
    message = message_of(NativeBuild(name="k", sources=(text,), library_headers=(tmp_path / "include",)))
    assert message.startswith("answer.py:3: in lib.h:1:44: error: no match for 'operator+'")


def test_the_linkers_error_names_the_symbol():
    build = of_text("k.cpp", "int g(int); int f() { return g(1); }", link_flags=("-Wl,--no-undefined",))
    assert message_of(build) == "k.cpp: undefined reference to `g(int)'"


def test_any_output_gives_a_bounded_message():
    rng, layout = random.Random(0), Layout(of_text("k.c", ""))
    pieces = [
        "folder_of_texts/k.c",
        "folder7/",
        ":3",
        "(4)",
        ": error: ",
        ": warning: ",
        "\n",
        " 5 | ",
        "_Z",
        "x" * 700,
    ]
    for _ in range(200):
        output = "".join(rng.choices(pieces, k=rng.randrange(150)))
        assert len(diagnostic(output, layout, Path("/work"))) <= MOST_CHARACTERS


def test_what_cannot_be_built_is_refused_plainly(tmp_path, monkeypatch):
    with pytest.raises(FarmError, match="no such file"):
        built_library(of_folder(tmp_path))
    with pytest.raises(FarmError, match="inside its own folder"):
        SourceText("../k.c", "")
    with pytest.raises(Unsupported, match="--target sm_90"):
        built_library(of_text("k.cu", ""))
    monkeypatch.setenv("CXX", "absent-compiler -m64")
    with pytest.raises(Unsupported, match="absent-compiler is not installed; check CXX"):
        built_library(of_text("k.cpp", ""))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with building_for(target=H100), pytest.raises(Unsupported, match="which has no bin/nvcc"):
        built_library(of_text("k.cu", ""))


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["-arch", "sm_80"], "90"),
        (["-arch=native", "-gencode", "arch=compute_75,code=sm_75"], "90"),
        (["-gencode=arch=compute_90a,code=sm_90a", "--gpu-architecture=sm_100a"], "90a"),
    ],
)
def test_the_target_replaces_the_architectures_of_the_flags(flags, code):
    assert for_target([*flags, "-O3"], H100) == ["-O3", f"-gencode=arch=compute_{code},code=sm_{code}"]


def test_a_kernel_for_another_gpu_is_refused():
    output = "ptxas info : Compiling entry function '_Z1kPf' for 'sm_80'\nptxas info : Used 8 registers\n"
    with pytest.raises(Unsupported, match=r"k\(float\*\) for sm_80, and not for sm_90"):
        kernel_resources(output, H100)


@needs_nvcc
@pytest.mark.slow
def test_cuda_compiles_without_a_gpu(tmp_path, monkeypatch):
    headers = write(tmp_path / "a b", {"device.h": "", "host.h": ""})
    build = of_text("k.cu", KERNELS, macros=(("SHAPE", "8,32"),), gpu_flags=("-arch=sm_80", f"-I{headers}"))
    with building_for(target=H100, compiles_only=True):
        library = built_library(build)
        message = message_of(replace(build, sources=(SourceText("k.cu", "\nint f() { g(); }", "answer.py"),)))
        monkeypatch.setattr(subprocess, "Popen", None)
        again = built_library(build)
    assert message.startswith('answer.py:2: error: identifier "g" is undefined')
    assert sorted(again.files) == [str(headers / "device.h"), str(headers / "host.h")]
    assert again.was_cached and again.kernels == library.kernels
    crowded, tiled = sorted(library.kernels, key=lambda kernel: kernel.name)
    assert (tiled.name, tiled.shared_bytes, tiled.spill_bytes) == ("tiled<8, 32>(float*)", 1024, 0)
    assert (crowded.name, crowded.registers) == ("crowded", 32) and crowded.spill_bytes > 0


def test_hip_is_compiled_by_the_toolkits_hipcc_for_the_target(tmp_path, monkeypatch):
    """The stand-in for hipcc prints clang's remarks, and lets GCC compile."""
    remarks = [
        "Function Name: _Z1kPf",
        "    VGPRs: 40",
        "    VGPRs Spill: 3",
        "    LDS Size [bytes/block]: 512",
    ]
    body = f"""
        case "$*" in --version) echo HIP version: 6.4; exit;; *--offload-arch=gfx942*) ;; *) exit 1;; esac
        for word; do shift; case $word in --offload-arch*|-Rpass*) ;; *.hip) set -- "$@" -xc "$word";;
          *) set -- "$@" "$word";; esac; done
        printf 'k.hip:1:1: remark: %s [-Rpass-analysis=kernel-resource-usage]\\n' '{"' '".join(remarks)}'
        exec gcc "$@"
    """
    script(tmp_path / "rocm/bin/hipcc", body)
    monkeypatch.setenv("ROCM_HOME", str(tmp_path / "rocm"))
    with building_for(target=MI300, compiles_only=True):
        library = built_library(of_text("k.hip", "int f;", gpu_flags=("--offload-arch=gfx90a",)))
    assert library.kernels == (KernelResources("k(float*)", 40, 12, 512),)
