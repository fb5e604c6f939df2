#!/usr/bin/env bash
# Set up .venv and run the quick start. It takes the path of a photograph, if you have one.
set -euo pipefail
pushd "$(dirname "$0")" >/dev/null
source tools/environment.sh
enter_environment quickstart
tutorial=$PWD/tutorials/quickstart.py
popd >/dev/null
exec python "$tutorial" "$@"
