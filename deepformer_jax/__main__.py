"""`python -m deepformer_jax`, equivalent to `deepformer`."""

from deepformer_jax.cli import main

if __name__ == "__main__":
    main()
