"""Which acquisitions the frames of each Verasonics receive buffer hold."""

import collections
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.formats.containers.tree import Group
from deepformer_jax.formats.parts import group_indices

TRANSMIT_FIELDS = ("Delay", "Apod", "aperture", "waveform")
RECEIVE_FIELDS = ("Apod", "aperture", "startDepth", "startSample", "endSample", "demodFrequency")
ROW_BOUNDS = ("start", "end")
COMPARED_RECEIVE_COUNT = 4
"""Frames are compared at this many evenly spaced Receive structs, since each read is slow."""


class Event(NamedTuple):
    transmit: str
    """The path of a TX struct, such as "TX/3". Empty if nothing is transmitted."""
    receive: str
    accumulated: tuple["Event", ...] = ()
    """The later events that the scanner adds to this one's samples."""
    overwritten_count: int = 0
    """How many of its first rows later acquisitions overwrite."""


class FrameGroup(NamedTuple):
    """The frames of a buffer that are acquired alike."""

    buffer: int
    frame_numbers: list[int] | None
    """None for all frames of the buffer."""
    events: list[Event]
    """Of the first frame, including those that accumulate."""
    receives: dict[int, list[str]]
    """For each frame number, the Receive structs that correspond to `events`."""


def list_frame_groups(workspace: Group) -> dict[int, list[FrameGroup]]:
    """Return the groups of each buffer, in the order in which the events first write to them."""
    buffers: dict[int, dict[int, dict[str, str]]] = collections.defaultdict(dict)
    locations = _locate_receives(workspace)
    for transmit, receive, *_ in _iterate_events(workspace):
        if receive not in locations:
            raise InputError(f"an event names {receive}, which is missing")
        buffer, frame = locations[receive]
        buffers[buffer].setdefault(frame, {})[receive] = transmit
    if not buffers:
        raise InputError(f"none of the {workspace.count_elements('Event')} events receives")

    @functools.cache
    def read_settings(struct: str, *fields: str) -> tuple[bytes, ...]:
        names = [f"{struct}/{field}" for field in fields]
        return tuple(workspace.read_numbers(n).tobytes() for n in names if workspace.get(n))

    def describe_frame(transmits: dict[str, str]) -> tuple[object, ...]:
        receives = list(transmits)
        indices = np.linspace(0, len(receives) - 1, COMPARED_RECEIVE_COUNT).astype(int)
        return (
            *(read_settings(transmit, *TRANSMIT_FIELDS) for transmit in transmits.values()),
            *(read_settings(receives[index], *RECEIVE_FIELDS) for index in indices),
        )

    def group_frames(buffer: int, frames: dict[int, dict[str, str]]) -> list[FrameGroup]:
        numbers = list(frames)
        groups = group_indices(map(describe_frame, frames.values())).values()
        return [
            FrameGroup(
                buffer,
                [numbers[index] for index in group] if len(groups) > 1 else None,
                [Event(tx, rx) for rx, tx in frames[numbers[group[0]]].items()],
                {numbers[index]: list(frames[numbers[index]]) for index in group},
            )
            for group in groups
        ]

    return {buffer: group_frames(buffer, frames) for buffer, frames in buffers.items()}


def list_stored_events(workspace: Group, group: FrameGroup) -> list[Event]:
    """Return the events that start an acquisition in the buffer, unless all its rows are lost.

    An acquisition overwrites the first rows of any longer one with the same `startSample`.
    """

    def count_rows(event: Event) -> int:
        first, last = (workspace.read_integer(f"{event.receive}/{f}Sample") for f in ROW_BOUNDS)
        return last + 1 - first

    by_row: dict[float, list[Event]] = {}
    for event in group.events:
        if workspace.get(f"{event.receive}/startSample") is None:
            raise InputError("Receive has no startSample: save the workspace after VSX has run")
        row = workspace.read_number(f"{event.receive}/startSample")
        if workspace.read_number(f"{event.receive}/mode", 0.0) == 0:
            by_row[row] = [
                other._replace(overwritten_count=max(other.overwritten_count, count_rows(event)))
                for other in by_row.get(row, [])
                if count_rows(other) > count_rows(event)
            ] + [event]
        elif row in by_row:
            last = by_row[row][-1]
            by_row[row][-1] = last._replace(accumulated=(*last.accumulated, event))
        else:
            raise InputError(
                f"{event.receive}/mode is 1, which accumulates, but no earlier acquisition with "
                "mode 0 has its startSample"
            )
    events = [event for row_events in by_row.values() for event in row_events]
    count = workspace.count_elements("TX")
    if "Event" in workspace.members:
        return events
    if count not in (1, len(events)):
        raise InputError(
            f"the workspace has {count} TX for a frame's {len(events)} "
            "acquisitions, and was saved without Event, which pairs them"
        )
    return [event._replace(transmit=f"TX/{i % count + 1}") for i, event in enumerate(events)]


def _locate_receives(workspace: Group) -> dict[str, tuple[int, int]]:
    """Return the buffer and frame number of each Receive struct, and read few of them.

    A frame's acquisitions are numbered consecutively. So if `acqNum` advances as the index does
    between two structs of one frame, all structs between them belong to that frame.
    """

    def read_location(number: int) -> tuple[int, int]:
        struct = f"Receive/{number}"
        return workspace.read_integer(f"{struct}/bufnum"), workspace.read_integer(
            f"{struct}/framenum"
        )

    def locate_range(first: int, last: int) -> list[tuple[int, int]]:
        count = last + 1 - first
        if count <= 2:
            return [read_location(number) for number in range(first, last + 1)]
        start, end = (workspace.read_number(f"Receive/{n}/acqNum", 0.0) for n in (first, last))
        if end - start == last - first and read_location(first) == read_location(last):
            return [read_location(first)] * count
        return locate_range(first, first + count // 2 - 1) + locate_range(first + count // 2, last)

    locations = locate_range(1, workspace.count_elements("Receive"))
    return {f"Receive/{index + 1}": location for index, location in enumerate(locations)}


def _iterate_events(workspace: Group) -> Iterator[Event]:
    if "Event" not in workspace.members:
        for index in range(workspace.count_elements("Receive")):
            yield Event("", f"Receive/{index + 1}")
    for index in range(1, workspace.count_elements("Event") + 1):
        if receive := workspace.read_number(f"Event/{index}/rcv", 0.0):
            transmit = workspace.read_number(f"Event/{index}/tx", 0.0)
            yield Event(f"TX/{transmit:.0f}" if transmit else "", f"Receive/{receive:.0f}")
