#!/usr/bin/env bash
# Set up .venv and run the tests on two cores. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"
source tools/environment.sh
enter_environment test
exec python -m pytest --numprocesses 2 --dist worksteal --quiet "$@"
