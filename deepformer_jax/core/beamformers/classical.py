"""The classical methods, by name."""

from jax.tree_util import Partial
from jaxtyping import Array

from deepformer_jax.core.beamformers import coherence, das, retrospective
from deepformer_jax.core.beamformers.das_image import form_das_image
from deepformer_jax.core.beamformers.method import FunctionMethod, Method
from deepformer_jax.core.beamformers.minimum_variance import minimum_variance
from deepformer_jax.core.beamformers.traits import Traits
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.display import Level
from deepformer_jax.core.execution import Executor
from deepformer_jax.core.signal.channel_data import ChannelData

MAX_SUMMED_FRAMES = 128
"""In a batch. More gain nothing."""


class DelayAndSum(Method):
    max_batch_size = MAX_SUMMED_FRAMES
    is_plain_das = True
    traits = Traits(output="amplitude", keeps_phase=True)

    def form_image(
        self, plan: Plan, data: ChannelData, reference: Level, executor: Executor
    ) -> Array:
        return form_das_image(data, plan, executor)


class RetrospectiveDelayAndSum(Method):
    """It has its own cosine window, and forms every line from the transmits."""

    max_batch_size = MAX_SUMMED_FRAMES
    excluded_options = ("apodization", "interpolate")
    traits = Traits(
        output="amplitude", keeps_phase=True, line_step=0.75, f_number=retrospective.F_NUMBER
    )

    def form_image(
        self, plan: Plan, data: ChannelData, reference: Level, executor: Executor
    ) -> Array:
        return retrospective.beamform_retrospectively(data, plan.geometry, executor)


_BEAMFORMERS = {
    "dmas": das.delay_multiply_and_sum,
    "mv": minimum_variance,
    "cf": coherence.weight_by_coherence_factor,
    "slsc": coherence.short_lag_spatial_coherence,
}
METHODS: dict[str, Method] = {
    "das": DelayAndSum(),
    "rdas": RetrospectiveDelayAndSum(),
    # A `Partial` is a pytree, so it is not traced again for each frame.
    **{name: FunctionMethod(Partial(f), f.traits) for name, f in _BEAMFORMERS.items()},
}
