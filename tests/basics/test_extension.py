"""The compiled core is used when it fits the source, and never in silence when it does not."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import minipy
from minipy.basics import extension
from minipy.basics.extension import sources, translation

PROGRAM = """import minipy, minipy.numpy as np
print(minipy.basics.extension.IN_USE, minipy.grad(lambda x: x[0] * x[1])(np.array([2.0, 3.0])))"""


def run(folder, setting):
    environment = os.environ | {"PYTHONPATH": str(folder), "MINIPY_COMPILED": setting}
    return subprocess.run([sys.executable, "-c", PROGRAM], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(Path(minipy.__file__).parent, tmp_path / "minipy")
    return tmp_path


def test_the_modules_are_all_compiled_or_all_plain():
    assert {not sys.modules[name].__file__.endswith(".py") for name in sources.MODULES} == {extension.IN_USE}


@pytest.mark.skipif(not extension.IN_USE, reason="the core is not compiled")
def test_edited_source_runs_and_says_so(copy):
    with open(copy / "minipy/autodiff/tape.py", "a") as file:
        file.write("print('edited')\n")
    done = run(copy, "")
    assert done.stdout == "edited\nFalse [3. 2.]\n" and "the source has changed" in done.stderr
    assert "ImportError: minipy's compiled core cannot be used" in run(copy, "1").stderr


def test_without_the_extension_it_is_plain_python(copy):
    for library in copy.glob("minipy/basics/extension/_built.*"):
        library.unlink()
    done = run(copy, "")
    assert (done.stdout, done.stderr) == ("False [3. 2.]\n", "")
    assert "was not built" in run(copy, "1").stderr
    assert "MINIPY_COMPILED='yes' means nothing" in run(copy, "yes").stderr


def test_translation_keeps_each_function_on_its_line():
    def places(text):
        return [(x.name, x.lineno) for x in ast.walk(ast.parse(text)) if isinstance(x, ast.FunctionDef)]

    texts = {name: Path(sources.path_of(name)).read_text(encoding="utf-8") for name in sources.MODULES}
    for name, (source, _) in translation.translate(texts).items():
        assert places(source) == places(texts[name])
