# Shared by the scripts that get Python and install Vedette.
PROJECT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
PYTHON_VERSION=$(cat "$PROJECT/.python-version")
export PIP_DISABLE_PIP_VERSION_CHECK=1

fail() {
  echo "$(basename "$0"): $1" >&2
  exit 1
}

# Succeed if the interpreter $1 has the required version and can create virtual environments.
is_required_python() {
  "$1" -c "import ensurepip, sys; sys.exit(not sys.version.startswith('$PYTHON_VERSION.'))" \
    2>/dev/null
}

# Run uv. If it is not on PATH, first install it into the user's cache with any `python3`.
run_uv() {
  local tools="${XDG_CACHE_HOME:-$HOME/.cache}/vedette/uv" uv
  uv=$(command -v uv) || uv="$tools/bin/uv"
  if [ ! -x "$uv" ]; then
    # Outside the project, where pyenv would demand the Python that is missing.
    (cd / && python3 -m venv "$tools" &&
      "$tools/bin/pip" install --quiet --constraint "$PROJECT/constraints.txt" uv) >&2 ||
      fail "Cannot install uv: check the network, and that the package python3-venv is installed."
  fi
  "$uv" "$@"
}

# Create the virtual environment $1 with the interpreter $2, in place of one for another Python.
replace_venv() {
  if [ -e "$1/pyvenv.cfg" ]; then
    echo "Replacing $1, which is for another Python. Install any plug-ins again." >&2
    rm -rf "${1:?}"/{bin,include,lib,lib64,pyvenv.cfg}
  fi
  "$2" -m venv "$1"
}
