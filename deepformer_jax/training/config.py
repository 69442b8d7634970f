"""A config's `train` section."""

from typing import Literal

from pydantic import Field, PositiveInt

from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.losses import MAX_SCALES


class TrainConfig(Settings):
    steps: int = Field(20_000, ge=1)
    batch_size: int = Field(4, ge=1, le=4096)
    crop: tuple[PositiveInt, PositiveInt] | None = Field(
        None, description="Depths and lines of a training crop. Default: the whole image"
    )
    margin: int = Field(0, ge=0, description="Depths at each end of a crop that the loss ignores")
    further_subsamplings: tuple[Subsampling, ...] = Field(
        (), description="Assigned to training frames round-robin, with the main sub-sampling"
    )
    start_from: str | None = Field(None, description="declutter, builtin, a run or a model file")
    optimiser: str = Field("sgd", description="sgd, muon, or an entry point's name")
    learning_rate: float = Field(0.01, gt=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0, description="For sgd and muon")
    schedule: Literal["constant", "cosine"] = Field(
        "constant", description="Learning rate schedule"
    )
    frozen_fraction: float = Field(
        0.75, ge=0, lt=1, description="Of the steps, at the end, with QuickNAT's statistics frozen"
    )
    loss: str = Field("mix", description="mix, ms_ssim, l1, or an entry point's name")
    ms_ssim_weight: float = Field(0.84, ge=0, le=1, description="α in the mix loss")
    scales: int = Field(MAX_SCALES, ge=1, le=MAX_SCALES, description="Maximum MS-SSIM scale count")
    stripe_weight: float = Field(0.0, ge=0, description="Weight of each line's squared mean error")
    texture_weight: float = Field(0.0, ge=0, description="Weight of each line's roughness error")
    darkening_weight: float = Field(0.0, ge=0, description="Weight of patches that are too dark")
    lesion_weight: float = Field(0.0, ge=0, description="Of dark lesions within that term")
    relative: bool = Field(False, description="Minimise the mean logarithm of the crops' losses")
    seed: int = Field(0, ge=0, lt=2**31)
    validate_every: int = Field(500, ge=1, description="Steps between validations and checkpoints")
    validation_frames: int = Field(32, ge=1, description="Maximum count, evenly spaced")
    cache_gb: float = Field(3.0, gt=0, description="Memory for aligned training frames")
