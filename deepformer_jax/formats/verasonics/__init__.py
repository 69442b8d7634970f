"""Reader for Verasonics workspaces: `RcvData` and the structs that define the sequence.

Lengths are in wavelengths and times in periods, of `Trans.frequency`. Indices start at 1.
"""

import functools
from pathlib import Path

import numpy as np

from deepformer_jax._utils.errors import InputError, require_between
from deepformer_jax.acquisition import UNUSED, Acquisition, Recording, Transmits, check_frame_size
from deepformer_jax.formats import common, containers
from deepformer_jax.formats.containers.tree import Array, Group
from deepformer_jax.formats.parts import Part, collect_parts, group_indices
from deepformer_jax.formats.sequences.pulses import set_echo_frequency
from deepformer_jax.formats.sequences.splitting import split_sequence
from deepformer_jax.formats.verasonics.events import (
    Event,
    FrameGroup,
    list_frame_groups,
    list_stored_events,
)
from deepformer_jax.formats.verasonics.focal_zones import join_focal_zones
from deepformer_jax.formats.verasonics.sampling import (
    BASEBAND_MODES,
    MHZ,
    Sampling,
    center_custom_band,
    convert_to_baseband,
    interleave_pairs,
    read_rows,
    read_sampling,
)
from deepformer_jax.formats.verasonics.setup import Setup
from deepformer_jax.formats.verasonics.timing import Schedule

STRUCTS = ("Trans", "TX", "TW", "Receive")
IMAGE_NAMES = ("ImgData", "ImgDataP", "IQData", "IData")


def matches_format(workspace: Group) -> bool:
    return "Receive" in workspace.members and "Trans" in workspace.members


def read(path: Path) -> list[Part]:
    with containers.open_tree(path) as workspace:
        return _read_workspace(path, workspace)


def _read_workspace(path: Path, workspace: Group) -> list[Part]:
    if "RcvData" not in workspace.members and any(
        name in workspace.members for name in IMAGE_NAMES
    ):
        raise InputError(f"{common.IMAGE_MESSAGE}; save RcvData too")
    if missing := [
        name for name in ("RcvData", "Resource", *STRUCTS) if name not in workspace.members
    ]:
        raise InputError(f"this Verasonics workspace was saved without {', '.join(missing)}")
    read_group = functools.partial(
        _read_frame_group, path, workspace, Setup(workspace), Schedule(workspace)
    )
    return collect_parts(
        [(f"buffer-{buffer}", groups) for buffer, groups in list_frame_groups(workspace).items()],
        lambda groups: collect_parts([("frames", group) for group in groups], read_group),
    )


def _read_frame_group(
    path: Path, workspace: Group, setup: Setup, schedule: Schedule, group: FrameGroup
) -> list[Part]:
    stored = list_stored_events(workspace, group)
    # A dummy acquisition has no samples. If all are such, the channel map reports it.
    stored = list(filter(setup.has_receive_channels, stored)) or stored

    def read_events(item: tuple[Sampling | None, list[Event]]) -> list[Part]:
        sampling, events = item
        if sampling is None:
            raise InputError(common.PASSIVE_MESSAGE)
        bands = group_indices(setup.read_pulse(event)[1] for event in events)
        return collect_parts(
            [
                (f"{pulse_hz / MHZ:.3g}MHz" if pulse_hz else "pulse", [events[i] for i in indices])
                for pulse_hz, indices in bands.items()
            ],
            functools.partial(read_band, sampling),
        )

    def read_band(sampling: Sampling, events: list[Event]) -> list[Part]:
        pulses = [setup.read_pulse(event)[0] for event in events]
        transmits = setup.read_transmits(events, pulses)
        recording = _create_recording(path, workspace, setup, group, events, sampling, transmits)
        if sampling.mode == "NS200BWI":
            recording, pulses = interleave_pairs(recording), pulses[::2]
        timed_events = events[:: len(events) // len(pulses)]
        timeline = schedule.create_timeline(group, timed_events, _order_frames(workspace, group)[1])
        split = functools.partial(split_sequence, pulses=pulses, timeline=timeline)
        pulse_hz = setup.read_pulse(events[0])[1]
        # Accumulating another transmit, as in pulse inversion, can cancel the fundamental.
        is_sum = any(other.transmit != e.transmit for e in events for other in e.accumulated)
        if sampling.mode == "custom":
            recording = center_custom_band(recording, setup.probe_frequency_hz)
        elif not is_sum:
            return split(recording, pulse_hz=pulse_hz)
        if pulse_hz:
            is_second = is_sum and recording.acquisition.center_frequency_hz > 1.5 * pulse_hz
            recording = set_echo_frequency(recording, pulse_hz * (2 if is_second else 1))
        return split(recording)

    samplings = group_indices(read_sampling(workspace, event) for event in stored)
    return collect_parts(
        [
            (sampling.mode if sampling else "passive", (sampling, [stored[i] for i in indices]))
            for sampling, indices in samplings.items()
        ],
        read_events,
    )


def _create_recording(
    path: Path,
    workspace: Group,
    setup: Setup,
    group: FrameGroup,
    events: list[Event],
    sampling: Sampling,
    transmits: Transmits,
) -> Recording:
    """Return the acquisitions of `events` as stored. Rows that one does not own are zero."""
    rows, is_iq = read_rows(workspace, events, sampling), sampling.mode in BASEBAND_MODES
    row_count = max(row.stop - row.start for row in rows)
    channel_element, columns, is_inverted = setup.read_channel_map(events)
    acquisition = Acquisition(
        probe=setup.probe,
        transmits=transmits,
        channel_element=channel_element,
        n_samples=row_count // 2 if is_iq else row_count,
        sampling_frequency_hz=sampling.rate_hz / 2 if is_iq else sampling.rate_hz,
        center_frequency_hz=sampling.carrier_hz,
        modulation_frequency_hz=sampling.carrier_hz if is_iq else 0.0,
        sound_speed_m_s=setup.sound_speed_m_s,
    )
    stored_count, frame_indices = _order_frames(workspace, group)
    required_shape = (max(row.stop for row in rows), int(columns.max()) + 1, stored_count)

    def read_frame(index: int) -> np.ndarray:
        with containers.open_tree(path) as workspace:
            samples = _get_sample_array(workspace, group.buffer, required_shape)
            selection = (slice(required_shape[0]), slice(required_shape[1]), frame_indices[index])
            stored = samples.read(selection[: len(samples.shape)]).T
        frame = np.zeros((*columns.shape, row_count), stored.dtype)
        for traces, indices, (start, stop, skipped) in zip(frame, columns, rows, strict=True):
            traces[:, skipped : stop - start] = stored[indices, start + skipped : stop]
        frame[is_inverted] = -frame[is_inverted]
        return convert_to_baseband(frame, sampling) if is_iq else _convert_to_int16(frame)

    if not containers.is_matlab_v7(path):  # For v7, this check would decompress all samples.
        _get_sample_array(workspace, group.buffer, required_shape)
    dtype = np.dtype(np.complex64 if is_iq else np.int16)
    corrections = (*setup.corrections, *["sign of Receive.Apod"] * int(is_inverted.any()))
    is_reordered = ((np.diff(columns) < 0) & (channel_element[:, 1:] != UNUSED)).any()
    conversions = ("sorting of channels by element",) * bool(is_reordered)
    conversions += ("alignment of I and Q",) * is_iq
    recording = Recording(
        str(path),
        acquisition,
        len(frame_indices),
        read_frame,
        dtype,
        (path,),
        (*setup.inferred,),
        corrections=corrections,
        conversions=conversions,
    )
    return join_focal_zones(recording, rows)


def _order_frames(workspace: Group, group: FrameGroup) -> tuple[int, list[int]]:
    """Return the buffer's frame count, and the indices of the frames of `group`, oldest first."""
    struct = f"Resource/RcvBuffer/{group.buffer}"
    count = workspace.read_integer(f"{struct}/numFrames")
    require_between("buffer's numFrames", count, 1, common.MAX_FRAMES, "frames")
    # The buffer is circular, so its oldest frame follows the last one written.
    indices = np.roll(np.arange(count), -max(0, workspace.read_integer(f"{struct}/lastFrame", 0)))
    if group.frame_numbers:
        indices = indices[np.isin(indices + 1, group.frame_numbers)]
    return count, indices.tolist()


def _get_sample_array(workspace: Group, buffer: int, required_shape: tuple[int, int, int]) -> Array:
    samples = workspace.get_array(f"RcvData/{buffer}")
    shape = (*samples.shape, 1) if len(samples.shape) == 2 else samples.shape
    if (
        len(shape) != 3
        or shape[0] < required_shape[0]
        or shape[1] < required_shape[1]
        or shape[2] != required_shape[2]
    ):
        raise InputError(
            f"RcvData has shape {shape}, but Receive, Trans and Resource describe {required_shape} "
            "(rows, channels, frames)"
        )
    check_frame_size((1, required_shape[1], required_shape[0]))
    return samples


def _convert_to_int16(frame: np.ndarray) -> np.ndarray:
    converted = frame.astype(np.int16, copy=False)
    if converted is not frame and not np.array_equal(converted, frame):
        raise InputError("RcvData holds NaN, or other values that int16 cannot represent")
    return converted
