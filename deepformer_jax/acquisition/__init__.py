"""How a scanner recorded (`Acquisition`) and what it recorded (`Recording`). Nothing here uses JAX.

Everything is in SI units. x is lateral and zero at the probe's centre; z points into the body.
Depth is the distance from the probe along a line.

Each transmit has its own clock. Time zero is when the peak of its pulse passes its origin.
IQ samples stand for the signal Re(iq · exp(2πi · modulation frequency · time since first sample)).
"""

from deepformer_jax.acquisition.coordinates import Values, compute_scan_position_m, project_onto_ray
from deepformer_jax.acquisition.description import UNUSED, Acquisition, check_frame_size
from deepformer_jax.acquisition.probe import Probe
from deepformer_jax.acquisition.recording import AnyFrame, Frame, Recording
from deepformer_jax.acquisition.transmits import Transmits

__all__ = [
    "UNUSED",
    "Acquisition",
    "AnyFrame",
    "Frame",
    "Probe",
    "Recording",
    "Transmits",
    "Values",
    "check_frame_size",
    "compute_scan_position_m",
    "project_onto_ray",
]
