"""Focal zones that share their rows of `RcvData`, as in the stock `MultiFocal` scripts.

The deepest zone is acquired first, and shorter acquisitions overwrite its first rows.
"""

import dataclasses

import numpy as np

from deepformer_jax.acquisition import Recording
from deepformer_jax.acquisition.coordinates import ROUNDING
from deepformer_jax.acquisition.trace_delay import delay_traces
from deepformer_jax.formats.parts import group_indices
from deepformer_jax.formats.verasonics.sampling import Rows


def join_focal_zones(recording: Recording, rows: list[Rows]) -> Recording:
    """Give every zone of a line the samples of all its zones, aligned to the deepest one's clock.

    Each transmit of `recording` holds only the `rows` that it owns. That is too few to image,
    because an echo reaches the outer channels later, in the rows of the next zone.
    """
    stored, transmits = recording.acquisition, recording.acquisition.transmits
    if not any(row.overwritten_count for row in rows):
        return recording
    keys = zip(
        (row.start for row in rows),
        np.rint(transmits.position_m / ROUNDING).tolist(),
        (elements.tobytes() for elements in stored.channel_element),
        strict=True,
    )
    lines = [zones for zones in group_indices(keys).values() if len(zones) > 1]
    first_sample_s, rate_hz = transmits.first_sample_s.copy(), stored.sampling_frequency_hz
    for zones in lines:
        first_sample_s[zones] = first_sample_s[zones[0]]
    delays_s = transmits.first_sample_s - first_sample_s
    sample_counts = [(row.stop - row.start) // (2 if stored.is_iq else 1) for row in rows]
    stops = np.maximum(np.rint(sample_counts + delays_s * rate_hz), 0).astype(int)
    dtype = np.result_type(recording.dtype, np.float32)

    def read_frame(index: int) -> np.ndarray:
        frame = recording.read_frame(index).astype(dtype)
        for deepest, *others in lines:
            for zone in others:
                traces = delay_traces(frame[zone], delays_s[zone], stored)
                frame[deepest, :, : stops[zone]] = traces[:, : stops[zone]]
            frame[others] = frame[deepest]
        return frame

    transmits = dataclasses.replace(transmits, first_sample_s=first_sample_s)
    return dataclasses.replace(
        recording,
        acquisition=dataclasses.replace(stored, transmits=transmits),
        read_frame=read_frame,
        dtype=dtype,
        corrections=(*recording.corrections, "joining of overwritten focal zones"),
    )
