#!/usr/bin/env bash
# Installs the last commit as users would, without our constraints, and uses it outside the checkout.
#   launch/check_install.sh wheel|git [arguments for the training]
# PYTHON names the interpreter. It needs strace, to detect network access.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
source=$1
shift
source "$root/launch/python.sh"
python=$("$(cd "$root" && find_python)" -c "import sys; print(sys.executable)")
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
cd "$home"
"$python" -m venv venv
source venv/bin/activate
case $source in
    git) pip install --quiet "git+file://$root" ;;
    wheel)
        git clone --quiet "$root" source
        pip install --quiet build
        python -m build --outdir dist source > /dev/null
        rm -rf source
        pip install --quiet dist/*.whl ;;
    *) echo "the source must be wheel or git" >&2; exit 2 ;;
esac
python -V
pip list 2> /dev/null | grep -E '^(jax|flax|h5py|numpy|orbax-checkpoint) '

export TFDS_DATA_DIR=$home/datasets XDG_CACHE_HOME=$home/cache
offline() {
    strace --seccomp-bpf --follow-forks --trace=connect,sendto --signal=none --output=calls "$@"
    if grep AF_INET calls; then
        echo "$* used the network" >&2
        exit 1
    fi
}
offline python -m deepformer_jax.train --config quick "$@"
offline deepformer evaluate runs/quick
offline deepformer simulate --config quick --out scan.uff
offline deepformer inspect scan.uff
offline deepformer reconstruct scan.uff --model builtin --keep-every 2 --out scan.png
offline deepformer export --method das --like scan.uff --out scan.hlo
offline deepformer export runs/quick --out model.safetensors
offline deepformer reconstruct scan.uff --model model.safetensors --out scan.png

case $source in
    git) pip install --quiet "deepformer-jax[iree] @ git+file://$root" ;;
    wheel) pip install --quiet "$(echo dist/*.whl)[iree]" ;;
esac
"$root/launch/check_iree.sh" scan.uff
