"""What `python -m minipy` prints: versions, and what can and cannot be used on this machine."""

import importlib.metadata
import platform
import subprocess
from collections.abc import Callable, Iterator

import numpy

import minipy
from minipy import engines
from minipy.basics import extension
from minipy.engines.base import CPU, Device
from minipy.engines.mxnet.importing import has_cuda_build
from minipy.native import cache, runtime, toolchain

_OPTIONAL = ("scipy", "h5py", "tqdm", "mpi4py", "torch", "autograd")


def _mxnet() -> str:
    engines.mxnet_engine(CPU)
    version = minipy.import_mxnet().__version__
    if not has_cuda_build():
        return f"{version}, for the CPU only"
    try:
        engines.mxnet_engine(Device("gpu", 0))
    except minipy.EngineError as error:
        return f"{version}, on the CPU. {error}"
    return f"{version}, on the CPU and gpu(0)"


def _cupy() -> str:
    from minipy.engines.cupy.engine import describe_cards

    return "\n    ".join(describe_cards())


def _compiler() -> str:
    command = toolchain.compiler()
    done = subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace", timeout=30)
    # Only a build shows whether it works.
    (library,) = toolchain.libraries(['extern "C" int minipy_probe() { return 0; }'], ["-std=c++17"])
    library.minipy_probe()
    return f"{command[0]}, {(done.stdout.splitlines() or ['of unknown version'])[0]}"


def _threads() -> str:
    products = "NumPy's BLAS, called natively" if runtime.blas() else "NumPy's, called from Python"
    return f"{runtime.thread_limit()} threads; matrix products are {products}"


def _cache() -> str:
    folder = cache.folder()
    sizes = [path.stat().st_size for path in folder.glob("*.built")]
    return f"{folder} ({len(sizes)} entries, {sum(sizes) / 2**20:.1f} MB)"


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no {package}"


def lines() -> Iterator[str]:
    """Yield the report, a line at a time, since loading an engine takes seconds."""
    yield f"minipy {minipy.__version__} on Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield f"Context {minipy.current_context()}, policy {minipy.get_global_policy().name}"
    yield f"NumPy: {numpy.__version__}"
    yield f"Core: {'compiled' if extension.IN_USE else 'plain Python; install with a C compiler for cheaper calls'}"
    probes: dict[str, Callable[[], str]] = {
        "MXNet": _mxnet,
        "CuPy": _cupy,
        "C++ compiler": _compiler,
        "Compiled code": _threads,
        "Cache": _cache,
    }
    for title, probe in probes.items():
        try:
            yield f"{title}: {probe()}"
        except Exception as error:
            yield f"{title}: unusable. {error}"
    yield f"Optional packages: {', '.join(map(_version, _OPTIONAL))}"
