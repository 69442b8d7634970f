# Finds or provisions the Python that .python-version names. Source this with $root set.
python_version=$(cat "$root/.python-version")

is_required_python() {
    "$1" -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != sys.argv[1])' \
        "$python_version" 2> /dev/null
}

# Prints the interpreter's path, or one line on what to install.
find_python() {
    local prefix=${XDG_DATA_HOME:-$HOME/.local/share}/deepformer-jax/python$python_version
    local candidate installer
    if [ -n "${PYTHON:-}" ]; then
        is_required_python "$PYTHON" && echo "$PYTHON" && return
        echo "error: PYTHON=$PYTHON is not Python $python_version" >&2
        return 1
    fi
    for candidate in $(type -ap "python$python_version" python3) "$prefix/bin/python"; do
        is_required_python "$candidate" && echo "$candidate" && return
    done
    for installer in uv micromamba mamba conda; do
        command -v "$installer" > /dev/null || continue
        echo "Installing Python $python_version with $installer" >&2
        if [ "$installer" = uv ]; then
            uv venv --quiet --no-project --clear --python "$python_version" "$prefix"
        else
            "$installer" create --yes --quiet --prefix "$prefix" --override-channels \
                --channel conda-forge "python=$python_version"
        fi > /dev/null 2>&1 || continue
        echo "$prefix/bin/python"
        return
    done
    echo "error: Python $python_version is required: install python$python_version, or uv or micromamba to provision it" >&2
    return 1
}
