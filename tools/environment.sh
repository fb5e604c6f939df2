# Sourced from the top of the checkout. Leaves .venv/bin on the PATH, with this checkout and the named extras.
enter_environment() {
  local python=${PYTHON:-python3} stamp=.venv/installed-$1
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "tensorlang needs Python 3.11 or later. Name one, as in PYTHON=python3.12 $0" >&2
    exit 1
  fi
  [ -x .venv/bin/pip ] || "$python" -m venv .venv
  if [ ! "$stamp" -nt setup.cfg ]; then
    echo "Installing tensorlang[$1] into .venv"
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$1]"
    touch "$stamp"
  fi
  export PATH=$PWD/.venv/bin:$PATH
}
