"""Our speed beside other tools', on the same work, in one process. Run `python -m benchmarks`."""

import os

os.environ["KERAS_BACKEND"] = "jax"  # zea's fastest backend, and the same compiler as ours
