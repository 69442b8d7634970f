"""When a zea file's transmits were fired: `time_to_next_transmit` and `track_schedule`."""

import math

import h5py
import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.formats.containers import hdf5
from deepformer_jax.formats.sequences.timing import Timeline


def read_timeline(file: h5py.File, tracks: list[str], track: str) -> Timeline | None:
    """Return the timeline of `track`, or None if the fields are missing or inconsistent."""
    try:
        durations_s = [_read_durations_s(file, name) for name in tracks]
        if len(tracks) > 1:
            schedule = hdf5.read_array(file, "track_schedule").ravel()
        else:
            schedule = np.zeros(len(durations_s[0]))
    except InputError:  # only Doppler needs it
        return None
    shape = hdf5.get_sample_dataset(file, f"{track}/data/raw_data").shape[:2]
    events = np.flatnonzero(schedule == tracks.index(track))
    if len(events) != math.prod(shape):
        return None
    scheduled_s = np.zeros(len(schedule))
    for index, track_s in enumerate(durations_s):
        if (is_in_track := schedule == index).sum() == len(track_s):
            scheduled_s[is_in_track] = track_s
    return Timeline(scheduled_s, events.reshape(shape))


def _read_durations_s(file: h5py.File, track: str) -> np.ndarray:
    """A flat array omits the last transmit's duration."""
    durations_s = hdf5.read_array(file, f"{track}/scan/time_to_next_transmit")
    return np.append(durations_s, [0.0] * (durations_s.ndim == 1))
