# Virtual environments under .venvs/, for the scripts beside this file. Set PYTHON to choose the interpreter.

# find_python LAST: print a Python between 3.11 and 3.LAST, or fail.
find_python() {
    for candidate in ${PYTHON:-} python3 python3.12 python3.11 python3.13 python3.14 python3.15 python; do
        if "$candidate" -c "import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, $1))" 2>/dev/null; then
            "$candidate" -c "import sys; print(sys.executable)"
            return
        fi
    done
    return 1
}

any_python() {
    find_python 99 || { echo "minipy needs Python 3.11 or later. Install it, or name it in PYTHON." >&2; return 1; }
}

# newer_python THAN: print NEWER_PYTHON, or else the newest Python at hand if it is newer than THAN; or fail.
newer_python() {
    if [ -n "${NEWER_PYTHON:-}" ]; then
        echo "$NEWER_PYTHON"
        return
    fi
    minor=$("$1" -c "import sys; print(sys.version_info[1])")
    for candidate in .venvs/newest-python/bin/python python3.15 python3.14 python3.13 python3; do
        "$candidate" -c "import sys; assert sys.version_info[1] > $minor; print(sys.executable)" 2>/dev/null && return
    done
    return 1
}

# environment NAME PYTHON RECIPE...: fill .venvs/NAME by running RECIPE, unless it is there and current.
environment() {
    venv=.venvs/$1 interpreter=$2
    shift 2
    stamp=$({ cat pyproject.toml scripts/environments.sh; echo "$PWD $interpreter $*"; "$interpreter" -V; } | cksum)
    if [ "$(cat "$venv/stamp" 2>/dev/null)" != "$stamp" ]; then
        echo "Installing into $venv" >&2
        "$interpreter" -m venv --clear "$venv"
        "$@"
        echo "$stamp" > "$venv/stamp"
    fi
}

# build_core NAME: compile the checkout's core for the Python of .venvs/NAME, unless that is there and current.
build_core() {
    MINIPY_COMPILED=1 ".venvs/$1/bin/python" -c "import minipy" 2>/dev/null && return
    echo "Compiling minipy's core" >&2
    MINIPY_COMPILED=1 ".venvs/$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --editable .
}

# The recipes. Editable installs follow the source, so only a change of dependencies rebuilds an environment.
# They leave the core to `build_core`, since environments share the checkout.
pip_install() {
    MINIPY_COMPILED=0 "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

# MXNet's metadata forbids NumPy 2, on which minipy runs it, so its dependencies are installed apart.
pip_install_with_mxnet() {
    pip_install "$@" requests 'graphviz<0.9'
    pip_install --no-deps mxnet==1.9.1
}

# NumPy and its neighbours come as wheels or not at all: a new Python may lack some, and their tests then skip.
pip_install_newest() {
    pip_install --only-binary :all: --editable . pytest pytest-xdist
    for package in scipy pandas h5py autograd; do
        pip_install --only-binary :all: $package 2>/dev/null || echo "$package cannot be installed into $venv." >&2
    done
}
