"""Builds the optional compiled core, and the library of large calls. The package is described in pyproject.toml.

MINIPY_COMPILED=0 leaves them out, which gives a wheel for every platform. MINIPY_COMPILED=1 makes a failure fatal.
"""

import os
import runpy
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

FOLDER = Path(__file__).parent / "minipy" / "basics" / "extension"
sources = SimpleNamespace(**runpy.run_path(str(FOLDER / "sources.py")))
translation = SimpleNamespace(**runpy.run_path(str(FOLDER / "translation.py")))
shipped = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent / "minipy" / "native" / "shipped.py")))
LIBRARY = "minipy.native.shipped"


def write_sources(root):
    """Write the tree that Cython reads, and return its modules' files."""
    texts = {name: Path(sources.path_of(name)).read_text(encoding="utf-8") for name in sources.MODULES}
    files = {(translation.STRUCTS, ".pxd"): (FOLDER / "structs.pxd").read_text(encoding="utf-8")}
    for name, (source, declarations) in translation.translate(texts).items():
        files |= {(name, ".py"): source, (name, ".pxd"): declarations}
    files[sources.EXTENSION, ".py"] = f"DIGEST = {sources.digest()}\n"
    paths = []
    for (name, suffix), text in files.items():
        path = Path(*name.split(".")).with_suffix(suffix)
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, encoding="utf-8")
        for package in path.parents[:-1]:
            (root / package / "__init__.py").touch()
        paths += [path] * (suffix == ".py")
    return paths


class BuildCore(build_ext):
    def get_ext_filename(self, name):
        usual = super().get_ext_filename(name)
        return os.path.join(os.path.dirname(usual), shipped.FILE) if name.endswith("shipped") else usual

    def build_extension(self, extension):
        if extension.name == LIBRARY:
            self.force = True
            return super().build_extension(extension)
        root = Path(self.build_temp, "core").absolute()
        shutil.rmtree(root, ignore_errors=True)
        paths = write_sources(root)
        # Python's own flags ask for debugging tables and -O3, which triple the time and gain nothing here.
        flags = ["-O1", "-g0", "-w"] if self.compiler.compiler_type == "unix" else []
        flags += ["-fno-plt"] * (sys.platform == "linux")
        directives = ",".join(f"{name}={value}" for name, value in translation.DIRECTIVES.items())

        def compiled(path):
            return self.compiler.compile([str(path)], self.build_temp, extra_postargs=flags)

        def built(path):
            try:
                self.spawn([sys.executable, "-m", "cython", "-X", directives, "-w", str(root), str(path)])
            except Exception as error:
                raise CompileError(f"Cython failed on {path}: {error}") from error
            return compiled(root / path.with_suffix(".c"))

        # Without a compiler or Python's headers, this fails at once.
        (root / "probe.c").write_text("#include <Python.h>\n")
        compiled(root / "probe.c")
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            extension.extra_objects = [file for files in pool.map(built, paths) for file in files]
        self.force = True
        super().build_extension(extension)


# The core counts on the global lock, and on CPython's structures.
suits = sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
wanted = sources.wanted()
core = Extension(sources.EXTENSION, [], optional=not wanted)
files = [f"minipy/native/{name}" for name in shipped.SOURCES]
library = Extension(LIBRARY, files, extra_compile_args=shipped.flags(), extra_link_args=["-pthread"], optional=True)
extensions = [core, library] if os.name == "posix" else [core]
setup(ext_modules=extensions if wanted or (wanted is None and suits) else [], cmdclass={"build_ext": BuildCore})
