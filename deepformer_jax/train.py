"""`python -m deepformer_jax.train`, equivalent to `deepformer train`."""

import sys

from deepformer_jax.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
