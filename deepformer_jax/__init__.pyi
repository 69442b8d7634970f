from ._utils.errors import InputError
from .acquisition import Acquisition, Probe, Transmits
from .acquisition.grid import Grid
from .acquisition.subsampling import Subsampling
from .core.beamformers.coherence import coherence_factor, short_lag_spatial_coherence
from .core.beamformers.das import delay_and_sum, delay_multiply_and_sum
from .core.beamformers.minimum_variance import minimum_variance
from .core.beamformers.traits import declare_traits
from .core.delays.delayed_channels import DelayedChannels
from .core.doppler import estimate_doppler, filter_clutter_polynomial, filter_clutter_svd
from .core.losses import ms_ssim
from .core.metrics import (
    compute_cnr,
    compute_contrast_db,
    compute_fwhm,
    compute_gcnr,
    compute_speckle_snr,
)
from .core.recipe import Recipe
from .evaluation.comparison.resolution import measure_point_spread
from .evaluation.comparison.result import Comparison
from .formats import open_recording
from .formats.recording import Recording
from .imaging.adjustment import adjust
from .imaging.autofocus.aberration import estimate_element_delays_s, remove_element_delays
from .imaging.doppler import DopplerImage, DopplerImages, DopplerStream, doppler
from .imaging.export import export_reconstructor
from .imaging.image_formation import form_image, to_bmode
from .imaging.output import save_images
from .imaging.output.doppler import save_doppler
from .imaging.pipeline import Image
from .imaging.reconstructor import Reconstructor
from .imaging.stream import Images, Stream, reconstruct
from .models.architecture import Architecture
from .models.loading import load_model
from .models.weights import save_model
from .workflows.comparison import compare
from .workflows.config import load_config
from .workflows.dataset_building import build_dataset
from .workflows.evaluation import evaluate_runs
from .workflows.training import train_model

__all__ = [
    "Acquisition",
    "Architecture",
    "Comparison",
    "DelayedChannels",
    "DopplerImage",
    "DopplerImages",
    "DopplerStream",
    "Grid",
    "Image",
    "Images",
    "InputError",
    "Probe",
    "Recipe",
    "Reconstructor",
    "Recording",
    "Stream",
    "Subsampling",
    "Transmits",
    "adjust",
    "build_dataset",
    "coherence_factor",
    "compare",
    "compute_cnr",
    "compute_contrast_db",
    "compute_fwhm",
    "compute_gcnr",
    "compute_speckle_snr",
    "declare_traits",
    "delay_and_sum",
    "delay_multiply_and_sum",
    "doppler",
    "estimate_doppler",
    "estimate_element_delays_s",
    "evaluate_runs",
    "export_reconstructor",
    "filter_clutter_polynomial",
    "filter_clutter_svd",
    "form_image",
    "load_config",
    "load_model",
    "measure_point_spread",
    "minimum_variance",
    "ms_ssim",
    "open_recording",
    "reconstruct",
    "remove_element_delays",
    "save_doppler",
    "save_images",
    "save_model",
    "short_lag_spatial_coherence",
    "to_bmode",
    "train_model",
]
