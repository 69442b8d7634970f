"""When a Verasonics sequence's acquisitions were made: `SeqControl`'s `timeToNextAcq`."""

import functools

import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.formats.containers.tree import Group
from deepformer_jax.formats.sequences.timing import Timeline
from deepformer_jax.formats.verasonics.events import Event, FrameGroup

UNTIMED_COMMANDS = {"call", "cBranch", "loopTst", "noop", "pause", "rtn", "stop", "sync"}
"""These wait or branch, so the next acquisition may be later than `timeToNextAcq` says."""


class Schedule:
    """The transmit and receive events of a workspace, which is taken to loop through them."""

    def __init__(self, workspace: Group) -> None:
        self._workspace = workspace
        self._read_command = functools.cache(self._read_command_uncached)
        self._durations_s: list[float] = []
        self._event_indices: dict[str, int] = {}
        try:
            if "SeqControl" in workspace.members:
                self._read_events()
        except InputError:  # only Doppler needs it
            self._event_indices = {}

    def create_timeline(
        self, group: FrameGroup, events: list[Event], frame_indices: list[int]
    ) -> Timeline | None:
        """Return the timeline of `events` in the buffer's frames at `frame_indices`, if known."""
        ranks = {event.receive: rank for rank, event in enumerate(group.events)}
        frames = [group.receives.get(index + 1) for index in frame_indices]
        if not (self._event_indices and frames and all(frames)):
            return None
        indices = [
            [self._event_indices[receives[ranks[event.receive]]] for event in events]
            for receives in filter(None, frames)
        ]
        return Timeline(np.array(self._durations_s), np.array(indices))

    def _read_events(self) -> None:
        workspace, untimed_indices = self._workspace, []
        for number in range(1, workspace.count_elements("Event") + 1):
            name, index = f"Event/{number}/seqControl", len(self._durations_s)
            numbers = workspace.read_numbers(name).ravel() if workspace.get(name) else ()
            commands = dict(self._read_command(f"SeqControl/{n:.0f}") for n in numbers if n)
            if receive := workspace.read_number(f"Event/{number}/rcv", 0.0):
                self._event_indices[f"Receive/{receive:.0f}"] = index
            if receive or workspace.read_number(f"Event/{number}/tx", 0.0):
                self._durations_s.append(1e-6 * commands.get("timeToNextAcq", np.nan))
            if "triggerIn" in commands:  # it delays its own event
                untimed_indices.append(index - 1)
            if commands.keys() & UNTIMED_COMMANDS:
                untimed_indices.append(len(self._durations_s) - 1)
        for index in untimed_indices if self._durations_s else ():
            self._durations_s[index] = np.nan

    def _read_command_uncached(self, struct: str) -> tuple[str, float]:
        """Return the command's name and, for `timeToNextAcq`, its microseconds."""
        command = str(self._workspace.get(f"{struct}/command"))
        is_time = command == "timeToNextAcq"
        return command, self._workspace.read_number(f"{struct}/argument") if is_time else np.nan
