"""What differs from one C++ compiler to the next."""

import re
import shlex
import shutil
import subprocess

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.compiler.targets import cpu_text
from minipy.native import runtime, toolchain

pytestmark = [
    pytest.mark.compilers,
    pytest.mark.skipif(runtime.vector_library() is None, reason="needs glibc's vector maths"),
]


@pytest.mark.parametrize(("kind", "suffix"), [("f32", "f"), ("f64", "")])
def test_the_c_library_is_called_in_vectors(kind, suffix):
    source = f"""{cpu_text.prelude()}
    void kernel({kind}* x, i64 n) {{
        #pragma omp simd
        for (i64 i = 0; i < n; ++i) x[i] = m_pow(m_exp(x[i]), m_sin(x[i])) + m_cos(m_log(x[i]));
    }}"""
    command = [*toolchain.compiler(), *runtime.flags(), "-S", "-o", "-", "-x", "c++", "-"]
    assembly = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"_ZGV\w+_(\w+)", assembly)) == {f + suffix for f in ("pow", "exp", "sin", "cos", "log")}


def agrees_compiled():
    x = numpy.linspace(0.1, 3, 100)
    f = minipy.jit(lambda x: np.exp(x) * np.sin(x))
    for _ in range(2):
        numpy.testing.assert_allclose(f(x), numpy.exp(x) * numpy.sin(x), rtol=1e-14)
    return f.counts.compiled


def test_a_compiler_that_cannot_link_the_vector_library(tmp_path, monkeypatch):
    """Conda's brings a C library from before there was one."""
    (tmp_path / "libmvec.so").write_text("INPUT(absent)")
    monkeypatch.setenv("CXX", shlex.join([*toolchain.compiler(), f"-L{tmp_path}"]))
    assert agrees_compiled()


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
def test_a_clang_that_does_not_know_the_vector_library(tmp_path, monkeypatch):
    older = tmp_path / "clang++"
    older.write_text('#!/bin/sh\ncase "$*" in *-fveclib=libmvec*) exit 1;; esac\nexec clang++ "$@"\n')
    older.chmod(0o755)
    monkeypatch.setenv("CXX", str(older))
    assert agrees_compiled()
