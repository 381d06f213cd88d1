"""Reading and building kernels' sources: paths, includes, errors, the cache, and other processes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

import minipy
from minipy.kernels import BuildError, build
from minipy.kernels.signatures import signatures
from minipy.kernels.source import read
from minipy.native import toolchain

MAIN = """#include "parts/value.h"
#include "parts/value.h"
// #include "absent.h"  MINIPY_KERNEL void commented(float* x) {}
#ifdef NEVER
#include "parts/unused.h"
#endif
MINIPY_KERNEL void fill(double* out) { out[0] = value(); }
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / """it's a "folder" $HOME; {x}\\"""
    (folder / "parts").mkdir(parents=True)
    (folder / "main file.cpp").write_text(MAIN)
    (folder / "parts/value.h").write_text('#pragma once\n#include "number.h"\nMINIPY_DEVICE int value() { return N; }')
    (folder / "parts/number.h").write_text('#include "value.h"\n#define N 1')
    (folder / "parts/unused.h").write_text("\n" * 9)
    return folder


def filled(path):
    out = numpy.zeros(1)
    build(path).fill(out)
    return out[0]


def test_includes_are_part_of_the_source_and_a_moved_project_is_not_built_again(project, monkeypatch):
    path = project / "main file.cpp"
    assert filled(str(path)) == 1 and build(path) is build(str(path)) and not hasattr(build(path), "commented")
    (project / "parts/number.h").write_text("#define N 2")
    assert filled(path) == 2
    monkeypatch.delattr(toolchain, "_build")
    assert filled(project.rename(project.with_name("moved")) / path.name) == 2


def test_a_compile_error_names_the_file_and_the_line(project):
    path, header = project / "main file.cpp", project / "parts/value.h"
    path.write_text(MAIN.replace("value()", "value() + oops"))
    header.write_text(header.read_text().replace("return N", "return missing"))
    with pytest.raises(BuildError) as caught:
        filled(path)
    assert re.search(re.escape(f"{header}:3:") + ".*error.*missing", str(caught.value))
    assert re.search(re.escape(f"{path}:7:") + r".*error.*oops.*\n.*value\(\) \+ oops", str(caught.value))


def test_an_error_in_a_string_names_the_python_file():
    line = sys._getframe().f_lineno
    kernels = build("""
        template <typename T>
        MINIPY_KERNEL void halve(T* x) { x[0] >>= 1; }
    """)
    with pytest.raises(BuildError, match=rf"(?s)halve, with T = float64.*test_sources.py:{line + 3}:\d+: error"):
        kernels.halve(numpy.ones(1))


def test_a_missing_compiler_or_file_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(BuildError, match="no-such-compiler"):
        build("MINIPY_KERNEL void nothing() {}").nothing()
    with pytest.raises(FileNotFoundError, match="absent.cpp"):
        build("absent.cpp")
    with pytest.raises(TypeError, match="not bytes"):
        build(b"MINIPY_KERNEL void nothing() {}")


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("MINIPY_KERNEL int f(int n) {}", "MINIPY_KERNEL void name"),
        ("MINIPY_KERNEL void f(float** x) {}", r"`float\*\* x` cannot be passed"),
        ("MINIPY_KERNEL void f(int& n) {}", "cannot be passed"),
        ("MINIPY_KERNEL void f(int n = 1) {}", "cannot be passed"),
        ("MINIPY_KERNEL void f(unsigned int) {}", "cannot be passed"),
        ("template <int N> MINIPY_KERNEL void f(int n) {}", "only types"),
        ("template <class T> MINIPY_KERNEL void f(int n) {}", "no parameter of f has the type T"),
        ("MINIPY_KERNEL void f(float x) {} MINIPY_KERNEL void f(double x) {}", "two kernels are named f"),
    ],
)
def test_signatures_that_python_cannot_call(source, text):
    with pytest.raises(BuildError, match=f"<source>:2: error: .*{text}"):
        build("// first\n" + source)


def test_a_source_needs_a_kernel():
    with pytest.raises(BuildError, match="no MINIPY_KERNEL"):
        build("void f() {}")


@pytest.mark.parametrize(
    ("body", "one_pass"),
    [
        ("const int m = 2 * n; parfor(min(m, 4), [&](int i) { x[i] = (1); });", True),
        ("parfor(n, [&](int i) {}); parfor(n, [&](int i) {});", False),
        ("for (int k = 0; k < n; ++k) parfor(n, [&](int i) {});", False),
        ("while (n--) parfor(n, [&](int i) {});", False),
        ("const int first = *x; parfor(n, [&](int i) { x[i] = first; });", False),
        ("parfor(*x, [&](int i) { x[i] = 0; });", False),
        ("helper(x); parfor(n, [&](int i) {});", False),
        ("parfor(n, [&](int i) {}); x[0] = x[1];", False),
    ],
)
def test_only_a_lone_loop_goes_without_barriers(body, one_pass):
    (kernel,) = signatures(read(f"MINIPY_KERNEL void f(int n, int* x) {{ {body} }}", __file__))
    assert kernel.one_pass == one_pass


SCRIPT = '''
import multiprocessing, sys
from concurrent.futures import ThreadPoolExecutor
import numpy, minipy

KERNELS = minipy.kernels.build("""
MINIPY_KERNEL void count(int64_t n, int64_t* total) { parfor(n, [&](int64_t i) { atomic_add(total, i); }); }
""")

def counts(kernel):
    total = numpy.zeros(1, "int64")
    kernel(100_000, total)
    return total[0] == sum(range(100_000))

if __name__ == "__main__":
    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(counts, [KERNELS.count] * 6))
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        assert all(pool.map(counts, [KERNELS.count] * 4))
'''


def test_processes_build_at_once_and_run_in_forked_and_spawned_workers(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {name: text for name, text in os.environ.items() if not name.endswith("_NUM_THREADS")}
    environment |= {"MINIPY_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(Path(minipy.__file__).parents[1])}
    environment["MINIPY_COMPILED"] = "0"  # so that the pool is built too
    command = [sys.executable, "script.py"]
    processes = [subprocess.Popen([*command, how], cwd=tmp_path, env=environment) for how in ("fork", "spawn")]
    try:
        assert [process.wait(120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] == [".built"] * 2  # the kernel and the pool
