# Creates .venv in the checkout and installs into it. The other scripts source this, to activate it.
# EXTRAS names optional dependencies, such as "cuda". PYTHON names the interpreter.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${VENV:-$root/.venv}
source "$root/launch/python.sh"

if ! is_required_python "$venv/bin/python" || [ ! -x "$venv/bin/pip" ]; then
    python=$(find_python)
    # --clear deletes the directory's content, so it is passed only for a virtual environment.
    "$python" -m venv $([ -f "$venv/pyvenv.cfg" ] && echo --clear) "$venv"
fi
stamp="$venv/installed-$(echo "${EXTRAS:-}" | cat - "$root"/{pyproject.toml,constraints.txt} | cksum | cut -d' ' -f1)"
if [ ! -e "$stamp" ]; then
    echo "Installing into $venv" >&2
    "$venv/bin/pip" install --quiet --constraint "$root/constraints.txt" \
        --editable "$root${EXTRAS:+[$EXTRAS]}" >&2
    touch "$stamp"
fi
source "$venv/bin/activate"
