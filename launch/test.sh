#!/usr/bin/env bash
# Runs all but the slow tests. Arguments go to pytest: -m slow runs the slow tests, -m "" both.
EXTRAS=test${EXTRAS:+,$EXTRAS}
source "$(dirname "$0")/setup.sh"
cd "$root"
python -m pytest --numprocesses 2 -m "not slow" "$@"
