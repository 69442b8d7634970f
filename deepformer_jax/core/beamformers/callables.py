"""Passing a user's function to a jitted one, without a stale or a repeated compilation."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from deepformer_jax._utils.errors import InputError


@jax.tree_util.register_static
@dataclass(frozen=True)
class _TracedFunction:
    """Equal to another if both compute the same, whatever objects they are."""

    function: Callable[..., Any] = field(compare=False)
    fingerprint: object

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def convert_to_pytree(name: str, function: Any, create_example: Callable[[], Any]) -> Any:
    """Wrap the argument `name`, a function of values like `create_example()`, unless a pytree.

    `jit` would identify the function by its object, and so miss a change to its closure.
    """
    if not jax.tree_util.all_leaves([function]):
        return function
    try:
        traced = jax.make_jaxpr(lambda example: function(example))(create_example())
    except jax.errors.JAXTypeError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{name} must be written with jax.numpy: {reason}") from error
    if any(isinstance(constant, jax.core.Tracer) for constant in traced.consts):
        return _TracedFunction(function, object())
    digest = hashlib.sha256(str(traced).encode())
    for constant in traced.consts:
        is_key = jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return _TracedFunction(function, digest.digest())
