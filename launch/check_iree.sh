#!/usr/bin/env bash
# Exports to .vmfb, and compares with `reconstruct` in a new environment that has no JAX.
#   launch/check_iree.sh RECORDING [method or model ...]     Default: das builtin declutter
# Run it where deepformer-jax is installed with its iree extra. Each model takes minutes.
set -euo pipefail
recording=$1
shift
(($#)) || set -- das builtin declutter
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT
python -m venv "$directory/venv"
"$directory/venv/bin/pip" install --quiet \
    "iree-base-runtime==$(python -c 'import importlib.metadata as m; print(m.version("iree-base-runtime"))')"
python - "$recording" "$directory/frame.npy" << 'END'
import sys, numpy, deepformer_jax
numpy.save(sys.argv[2], deepformer_jax.open_recording(sys.argv[1])[0])
END

for name in "$@"; do
    case $name in
        das | rdas | dmas | mv | cf | slsc) option=--method ;;
        *) option=--model ;;
    esac
    deepformer reconstruct "$recording" $option "$name" --out "$directory/expected.npz"
    deepformer export ${option#--model} "$name" --like "$recording" --out "$directory/imager.vmfb"
    "$directory/venv/bin/python" -I - "$directory" "$name" << 'END'
import sys, iree.runtime, numpy
directory, name = sys.argv[1:]
module = iree.runtime.load_vm_flatbuffer_file(f"{directory}/imager.vmfb", driver="local-task")
actual = module.main(numpy.load(f"{directory}/frame.npy"))[0].to_host()
expected = numpy.load(f"{directory}/expected.npz")["bmode"][0]
error = numpy.linalg.norm(actual - expected) / numpy.linalg.norm(expected)
print(f"{name}: relative B-mode error {error:.1e}, largest {abs(actual - expected).max():.1e}")
sys.exit(not error < 1e-3)
END
done
