"""The C++, built with warnings as errors and run under the address sanitizer."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from s2sjax import machine
from s2sjax.kernels import library

HERE = Path(__file__).parent
STRICT = ["-O0", "-Wall", "-Wextra", "-Werror", "-fsanitize=address"]
STRICT += ["--param=asan-instrumentation-with-call-threshold=0"]  # the same checks, and quicker to build
# The compiler's flags, the CPU's flags that it takes to run, and the lanes that a vector then has.
FORMS = {
    "portable": ("-march=x86-64", "", 4),
    "AVX2": ("-march=haswell", "avx2 fma", 8),
    "AVX-VNNI": ("-march=haswell -mavxvnni", "avx_vnni", 8),
    "AVX-512": ("-march=skylake-avx512", "avx512bw", 16),
    "AVX-512 with VNNI and bfloat16": ("-march=cooperlake", "avx512_vnni avx512_bf16", 16),
    "AVX-512 with VNNI, emulated": (
        "-march=x86-64 -Iemulated -Wno-psabi -D__AVX512BW__ -D__AVX512DQ__ -D__AVX512VNNI__",
        "",
        16,
    ),
    "AMX": ("-march=cascadelake -mamx-tile -mamx-int8 -mamx-bf16", "amx_int8 amx_bf16", 16),
    "AMX, emulated": ("-march=cascadelake -include emulated_amx.h", "avx512_vnni", 16),
}
ONE_OF_EACH = "37-200-1301 or 3001-40 or 0.5-0.9 or 70-64 or ring or norm"

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="for Linux on x86"
)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("form", FORMS)
def test_each_form_equals_scalar_loops(form, tmp_path):
    flags, needed, lanes = FORMS[form]
    program, runs = tmp_path / "forms", set(needed.split()) <= set(machine.cpu_fact("flags").split())
    options = [*library.FLAGS, *STRICT, *flags.split(), *([] if runs else ["-c", "-fno-sanitize=address"])]
    run("c++", *options, "-I", library.SOURCES, "forms.cc", "-o", program, cwd=HERE)
    if not runs:
        pytest.skip(f"it builds, but this CPU cannot run {form}")
    assert run(program).startswith(f"{lanes} lanes")


def test_the_twins_tests_pass_under_the_sanitizer():
    runtimes = [run("c++", f"-print-file-name={name}").strip() for name in ("libasan.so", "libstdc++.so")]
    sanitized = {
        "CXXFLAGS": " ".join(STRICT),
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
    }
    pytest_again = [
        sys.executable,
        "-m",
        "pytest",
        "-qs",
        "-p",
        "no:cacheprovider",
        "-k",
        f"helped and ({ONE_OF_EACH})",
    ]
    assert " passed" in run(*pytest_again, HERE / "test_twins.py", env=os.environ | sanitized)
