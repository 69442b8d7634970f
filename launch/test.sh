#!/usr/bin/env bash
# Runs the tests. Arguments go to pytest.
EXTRAS=test${EXTRAS:+,$EXTRAS}
source "$(dirname "$0")/setup.sh"
cd "$root"
python -m pytest --numprocesses 2 "$@"
