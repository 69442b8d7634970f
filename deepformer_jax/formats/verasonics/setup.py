"""The probe, transmits and receive channels that a Verasonics workspace defines."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepformer_jax._utils.errors import InputError, require_between
from deepformer_jax.acquisition import UNUSED, Transmits
from deepformer_jax.acquisition.firing import IDEAL_TOLERANCE
from deepformer_jax.formats import common
from deepformer_jax.formats.containers.tree import Group
from deepformer_jax.formats.sequences import firing
from deepformer_jax.formats.sequences.pulses import Pulse, analyze_waveform
from deepformer_jax.formats.verasonics.events import Event

CONNECTOR_FIELDS = ("HVMux/Aperture", "HVMux/ApertureES", "Connector", "ConnectorES")
"""By precedence. Those that end in ES omit an adapter's permutation of the channels."""


class ChannelMap(NamedTuple):
    """Each field is (transmit, channel)."""

    element: np.ndarray
    column: np.ndarray
    """Of `RcvData`, from 0."""
    is_inverted: np.ndarray
    """Whether `Receive.Apod` is negative."""


class Setup:
    def __init__(self, workspace: Group) -> None:
        self._workspace = workspace
        self._read_waveform = functools.cache(self._read_waveform_uncached)
        self._read_receive_gains = functools.cache(self._read_receive_gains_uncached)
        self.inferred: list[str] = []
        self.corrections: list[str] = []
        if workspace.get("Resource/Parameters/speedOfSound") is None:
            self.inferred.append("sound speed")
        self.sound_speed_m_s = workspace.read_number(
            "Resource/Parameters/speedOfSound", common.SOUND_SPEED_M_S
        )
        frequency_mhz = workspace.read_number("Trans/frequency")
        require_between("probe's Trans.frequency", frequency_mhz, 0.01, 1000, "MHz")
        self.probe_frequency_hz = frequency_mhz * 1e6
        self._wavelength_m = self.sound_speed_m_s / self.probe_frequency_hz

        units = workspace.get("Trans/units")
        if units not in ("mm", "wavelengths"):
            raise InputError(f"Trans.units is {units!r:.40}; expected mm or wavelengths")
        unit_m = 1e-3 if units == "mm" else self._wavelength_m
        positions_m = np.atleast_2d(workspace.read_numbers("Trans/ElementPos"))[:, :3] * unit_m
        self.probe, self._center_m = common.create_centered_probe(positions_m)
        self._lens_m = workspace.read_number("Trans/lensCorrection", 0.0) * unit_m
        self._connector_maps = self._read_connector_maps()
        if "Event" not in workspace.members:
            self.inferred.append("order of the transmits")

    def read_pulse(self, event: Event) -> tuple[Pulse, float | None]:
        """Return the event's pulse, and its frequency if `TW` states one."""
        numbers = np.unique(self._workspace.read_numbers(f"{event.transmit}/waveform"))
        if np.count_nonzero(numbers) > 1:
            raise InputError(
                f"TX.waveform differs between elements ({numbers[0]:g} to {numbers[-1]:g})"
            )
        return self._read_waveform(f"TW/{numbers[-1]:.0f}")

    def has_receive_channels(self, event: Event) -> bool:
        return bool(self._read_receive_gains(event)[0].any())

    def read_transmits(self, events: Sequence[Event], pulses: Sequence[Pulse]) -> Transmits:
        workspace, wavelength_m = self._workspace, self._wavelength_m

        def read_setting(field: str, index: int = 0) -> np.ndarray:
            """A missing field, or a missing coordinate of one, is 0."""
            names = [f"{event.transmit}/{field}" for event in events]
            rows = [workspace.read_numbers(n).ravel() if workspace.get(n) else () for n in names]
            return np.array([row[index] if index < len(row) else 0.0 for row in rows])

        weights, delays = (
            np.array([self._read_element_values(event.transmit, field) for event in events])
            for field in ("Apod", "Delay")
        )
        for event, event_weights, event_delays in zip(events, weights, delays, strict=True):
            self._check_accumulated_delays(event, event_weights != 0, event_delays)
        origin_m = np.array([read_setting("Origin", axis) for axis in (0, 2)]) * wavelength_m
        origin_m[0] -= self._center_m
        # On a convex probe, the steering angle is relative to the normal at the origin.
        radial_z_m = origin_m[1] - self.probe.apex_z_m + self.probe.radius_m
        angle_rad = read_setting("Steer") + np.arctan(origin_m[0] / radial_z_m)
        # The echo is delayed by the pulse's time to peak, and by two passes through the lens.
        start = np.array([workspace.read_number(f"{event.receive}/startDepth") for event in events])
        start_s = 2 * (start * wavelength_m - self._lens_m) / self.sound_speed_m_s
        return firing.create_transmits(
            self.probe,
            weights * [[pulse.polarity] for pulse in pulses],
            delays * wavelength_m,
            [(origin_m, angle_rad, read_setting("focus") * wavelength_m)],
            first_sample_s=start_s - [pulse.peak_s for pulse in pulses],
            wavelength_m=wavelength_m,
            sound_speed_m_s=self.sound_speed_m_s,
        )

    def read_channel_map(self, events: Sequence[Event]) -> ChannelMap:
        gains, connector_maps = map(
            np.array, zip(*map(self._read_receive_gains, events), strict=True)
        )
        receive_mask = gains != 0
        if not receive_mask.any():
            raise InputError("Receive.Apod is zero for every connected element")
        elements = np.argsort(~receive_mask, axis=1, stable=True)[
            :, : receive_mask.sum(axis=1).max()
        ]
        channel_mask = np.take_along_axis(receive_mask, elements, axis=1)
        columns = np.take_along_axis(connector_maps, elements, axis=1) - 1
        return ChannelMap(
            np.where(channel_mask, elements, UNUSED),
            np.where(channel_mask, columns, 0),
            np.take_along_axis(gains, elements, axis=1) < 0,
        )

    def _read_receive_gains_uncached(self, event: Event) -> tuple[np.ndarray, np.ndarray]:
        """Return each element's gain and channel number, from the first event that receives it."""
        gains = self._read_element_values(event.receive, "Apod")
        numbers = self._get_connector_map(event.receive)
        for other in event.accumulated:
            other_gains, other_numbers = self._read_receive_gains(other)
            is_new = (gains == 0) & (other_gains != 0)
            if np.isin(other_numbers[is_new], numbers[gains != 0]).any():
                raise InputError(f"{other.receive} accumulates other elements onto a channel")
            gains, numbers = (
                np.where(is_new, other_gains, gains),
                np.where(is_new, other_numbers, numbers),
            )
        return gains, numbers

    def _check_accumulated_delays(self, event: Event, mask: np.ndarray, delays: np.ndarray) -> None:
        for transmit in {other.transmit for other in event.accumulated} - {event.transmit, ""}:
            is_common = mask & (self._read_element_values(transmit, "Apod") != 0)
            errors = np.abs(self._read_element_values(transmit, "Delay") - delays)[is_common]
            if (errors > IDEAL_TOLERANCE).any():
                raise InputError(
                    f"Receive.mode 1 accumulates {transmit} onto {event.transmit}, "
                    "whose Delay differs"
                )

    def _read_waveform_uncached(self, struct: str) -> tuple[Pulse, float | None]:
        workspace, pulse, frequency_hz = self._workspace, Pulse(struct), None
        if workspace.get(f"{struct}/Wvfm2Wy"):
            pulse = analyze_waveform(workspace.read_numbers(f"{struct}/Wvfm2Wy").ravel())
        if pulse.code is not None:
            return pulse, None
        if workspace.get(f"{struct}/type") == "parametric" and workspace.get(
            f"{struct}/Parameters"
        ):
            # A row for each element or for all: MHz, duty cycle, half cycles and polarity.
            if (values := workspace.read_numbers(f"{struct}/Parameters")).size % 4:
                raise InputError(
                    f"{struct}/Parameters has {values.size} values; expected rows of 4"
                )
            rows = values.reshape(-1, 4)
            if np.ptp(rows[:, 3]):
                raise InputError("TW's polarity differs between elements, which is not supported")
            *shape, polarity = rows[0]
            pulse, frequency_hz = Pulse(tuple(shape), np.copysign(1, polarity)), shape[0] * 1e6
        peak_m = workspace.read_numbers(f"{struct}/peak").flat[0] * self._wavelength_m
        return pulse._replace(peak_s=peak_m / self.sound_speed_m_s), frequency_hz

    def _read_connector_maps(self) -> np.ndarray:
        """Return the (element, aperture) channel numbers, with 0 for disconnected elements."""
        n_elements = len(self.probe.element_x_m)
        for name in CONNECTOR_FIELDS:
            if self._workspace.get(f"Trans/{name}") is not None:
                connector_maps = self._workspace.read_numbers(f"Trans/{name}").astype(int)
                connector_maps = (
                    np.atleast_1d(connector_maps)
                    if "HVMux" in name
                    else connector_maps.reshape(-1, 1)
                )
                if len(connector_maps) != n_elements:
                    raise InputError(
                        f"Trans/{name} maps {len(connector_maps)} of {n_elements} elements"
                    )
                if self._workspace.get(f"Trans/{name}ES") and not np.array_equal(
                    self._workspace.read_numbers(f"Trans/{name}ES").ravel(), connector_maps.ravel()
                ):
                    self.corrections.append("channel order of the adapter")
                return connector_maps
        self.inferred.append("connector map")
        return np.arange(1, n_elements + 1)[:, None]

    def _get_connector_map(self, struct: str) -> np.ndarray:
        n_apertures = self._connector_maps.shape[1]
        aperture = self._workspace.read_integer(f"{struct}/aperture") if n_apertures > 1 else 1
        if not 1 <= aperture <= n_apertures:
            raise InputError(f"{struct}/aperture is {aperture}; expected 1 to {n_apertures}")
        return self._connector_maps[:, aperture - 1]

    def _read_element_values(self, struct: str, field: str) -> np.ndarray:
        """Return a field per element. The file may store it for connected elements only."""
        values = self._workspace.read_numbers(f"{struct}/{field}").ravel()
        connected_mask = self._get_connector_map(struct) > 0
        if len(values) not in (len(connected_mask), connected_mask.sum()):
            raise InputError(
                f"{struct}/{field} has {len(values)} values for {len(connected_mask)} elements"
            )
        element_values = np.zeros(len(connected_mask))
        element_values[connected_mask] = (
            values[connected_mask] if len(values) == len(connected_mask) else values
        )
        return element_values
