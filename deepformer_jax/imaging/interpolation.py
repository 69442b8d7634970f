"""Filling skipped lines in the image, which is the paper's baseline."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepformer_jax._utils.errors import InputError
from deepformer_jax.core.beamformers import Method
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.execution import Executor
from deepformer_jax.core.signal.channel_data import ChannelData


def beamform_and_interpolate(
    method: Method, data: ChannelData, plan: Plan, executor: Executor
) -> Float[Array, "depth line"]:
    """Beamform the transmits' own lines, and interpolate the envelope linearly between them."""
    if not len(plan.own_lines):
        raise InputError("no line of the grid has a transmit of its own to interpolate from")
    own = method.form_image(data, plan.geometry, executor, own_lines_only=True)
    own = jnp.abs(own) if jnp.iscomplexobj(own) else own
    lines_m = plan.get_line_grid().position_m
    position = np.interp(lines_m, lines_m[plan.own_lines], np.arange(own.shape[1]))
    left, right = (own[:, side(position).astype(int)] for side in (np.floor, np.ceil))
    return left + (right - left) * (position % 1)[None]
