# Virtual environments under .venvs/, for the scripts beside this file. Set PYTHON to choose the interpreter.

# find_python LAST: print a Python between 3.11 and 3.LAST, or fail.
find_python() {
    for candidate in ${PYTHON:-} python3 python3.12 python3.11 python3.13 python3.14 python; do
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

# The recipes. Editable installs follow the source, so only a change of dependencies rebuilds an environment.
pip_install() {
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

# MXNet's metadata forbids NumPy 2, on which minipy runs it, so its dependencies are installed apart.
pip_install_with_mxnet() {
    pip_install "$@" requests 'graphviz<0.9'
    pip_install --no-deps mxnet==1.9.1
}
