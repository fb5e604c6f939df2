#!/usr/bin/env bash
# Set up .venv and build the manual as a site, in build/site.
set -euo pipefail
cd "$(dirname "$0")"
source tools/environment.sh
enter_environment site
exec python tools/build_site.py "$@"
