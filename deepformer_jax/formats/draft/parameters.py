"""Guessing a sidecar's frequencies, probe and transmits from a bare file's metadata."""

import contextlib

import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.formats import common
from deepformer_jax.formats.bare import STORED_PRF_RANGE_HZ
from deepformer_jax.formats.draft.metadata import (
    ANGLE,
    DELAY,
    ELEMENT_X,
    RADIAN_NAMES,
    Guess,
    Match,
    Metadata,
    Quantity,
    Samples,
    list_spellings,
    round_numbers,
    split_words,
)

FREQUENCY = "(f|freq|frequency)"
FREQUENCY_RANGE = (1e5, 1e9, (1.0, 1e6))
MODULATION = Quantity(f"(de)?mod(ulation)?{FREQUENCY} f(de)?mod", *FREQUENCY_RANGE)
SCALARS = {
    "sampling_frequency_hz": Quantity(
        f"(channeldata|rf|adc)?sampl(e|ing)({FREQUENCY}|rate) fs {FREQUENCY}sampl(e|ing)",
        *FREQUENCY_RANGE,
    ),
    "center_frequency_hz": Quantity(
        f"cent(er|re|ral){FREQUENCY} fc fcent(er|re|ral) f0 "
        f"(tx|transmit|carrier){FREQUENCY} (probe|trans|transducer)(center)?{FREQUENCY}",
        *FREQUENCY_RANGE,
    ),
    "sound_speed_m_s": Quantity(
        "soundspeed speedofsound sos c0? materialvelsphericalharmoniccoeffs", 300, 2e4, (1, 1e3)
    ),  # The last name is arim's.
    "probe.pitch_m": Quantity(
        "(probe|el|element|x)?pitch el(ement)?spacing", 2e-5, 5e-3, (1, 1e-3)
    ),
    "probe.radius_m": Quantity(
        "(probe|trans|transducer|curvature)radius radiusofcurvature", 5e-3, 0.5, (1, 1e-3)
    ),
}
PRF = Quantity("prf pulserepetition(frequency|rate)", *STORED_PRF_RANGE_HZ)
TIME = Quantity("time(axis|vector)? t", -1e-2, 1e-2, (1, 1e-6))
FIRST_SAMPLE = Quantity(
    "firstsample (start|initial)times? (t|time)start (channeldata)?t0", -1e-3, 1e-3, (1, 1e-6)
)
FOCUS = Quantity("(tx|transmit)?(focus|focal)(depth|distance)?s?", 1e-3, 0.5, (1, 1e-3))
ORIGIN = Quantity("(tx|transmit|beam|line)origins?x? originx (beam|line)x", -0.2, 0.2, (1, 1e-3))


def guess_parameters(metadata: Metadata, samples: Samples) -> dict[str, Guess]:
    """Return guesses by dotted sidecar key. A key without evidence is absent."""
    transmit_count, channel_count, sample_count = samples.shape
    matches = {key: metadata.find_quantity(quantity) for key, quantity in SCALARS.items()}
    first_sample = metadata.find_quantity(FIRST_SAMPLE, transmit_count)
    time = metadata.find_quantity(TIME, sample_count)
    if time and time.values.ndim and (step_s := np.diff(time.values).mean()) > 0:
        rate, start = (
            Match(Guess(round_numbers(value), "the file's time vector"), value)
            for value in map(np.array, (1 / step_s, time.values[0]))
        )
        matches["sampling_frequency_hz"] = matches["sampling_frequency_hz"] or rate
        first_sample = first_sample or start
    matches["transmits.first_sample_s"] = first_sample
    _complete_frequencies(matches, metadata, samples)

    element_count = max(metadata.find_count("element") or 0, channel_count)
    positions = metadata.find_quantity(ELEMENT_X, element_count)
    if not matches["probe.pitch_m"] and positions and np.ptp(positions.values) > 0:
        matches["probe.element_x_m"] = positions
    guesses = {key: match.guess for key, match in matches.items() if match}
    if prf := metadata.find_quantity(PRF):
        reason = f"a PRF of {prf.values:g} Hz over {transmit_count} transmits, with no pause"
        frame_rate = Guess(round_numbers(prf.values / transmit_count), reason)
        guesses["prf_hz"] = prf.guess if transmit_count == 1 else frame_rate
    reason = "a count in the file" if element_count > channel_count else "the channel count"
    guesses["probe.elements"] = Guess(element_count, reason)
    transmits = _guess_transmits(metadata, samples, matches)
    return guesses | {f"transmits.{key}": guess for key, guess in transmits.items()}


def _complete_frequencies(
    matches: dict[str, Match | None], metadata: Metadata, samples: Samples
) -> None:
    sampling, center = matches["sampling_frequency_hz"], matches["center_frequency_hz"]
    modulation, traces = metadata.find_quantity(MODULATION), samples.rf_traces
    center = center or modulation
    if traces is None:
        matches["modulation_frequency_hz"] = modulation
    elif sampling and not center:
        with contextlib.suppress(InputError):  # The traces are blank.
            center_hz = common.estimate_center_frequency_hz(
                lambda _: traces, (1, *traces.shape), float(sampling.values)
            )
            reason = "the spectrum, which shows an alias if the RF is band-pass sampled"
            center = Match(Guess(center_hz, reason), np.array(center_hz))
    matches["center_frequency_hz"] = center


def _guess_transmits(
    metadata: Metadata, samples: Samples, matches: dict[str, Match | None]
) -> dict[str, Guess]:
    count = samples.shape[0]
    if samples.is_single_element:
        return {"kind": Guess("single-element", "each trace belongs to a pair of elements")}
    guesses = {}
    angles = metadata.find_quantity(ANGLE, count)
    if angles and angles.values.size == count:
        guesses |= _guess_angles(angles)
    if count > 1 and (focus := metadata.find_quantity(FOCUS, count)):
        guesses |= {"kind": Guess("focused", "the file has a focus"), "focus_m": focus.guess}
        origins = metadata.find_quantity(ORIGIN, count)
        return guesses | ({"origin_x_m": origins.guess} if origins else {})
    for name, delays_s in metadata.iterate_named(DELAY.names):
        if delay_guesses := _fit_plane_waves(name, delays_s, samples, matches):
            return delay_guesses
    if guesses or count == 1:
        reason = "there are angles and no focus" if count > 1 else "there is one transmit"
        guesses["kind"] = Guess("plane-wave", reason)
    return guesses


def _guess_angles(angles: Match) -> dict[str, Guess]:
    """Leave the key blank unless the name or the magnitude gives the unit."""
    words, largest = set(split_words(angles.name)), np.abs(angles.values).max()
    if words & {"rad", "radians"} or list_spellings(angles.name)[0] in RADIAN_NAMES.split():
        return {"angle_rad": angles.guess}
    if words & {"deg", "degrees"} or not 0 < largest < 1:
        return {"angle_deg": angles.guess}
    reason = f"{angles.name} has no unit; give it as angle_deg, or as angle_rad"
    return {"angle_deg": Guess(None, reason)}


def _fit_plane_waves(
    name: str, delays_s: np.ndarray, samples: Samples, matches: dict[str, Match | None]
) -> dict[str, Guess]:
    """Return the angles of firing delays in seconds that are linear across a flat probe."""
    pitch, speed = matches["probe.pitch_m"], matches["sound_speed_m_s"]
    delays_s = np.atleast_2d(delays_s)
    delays_s = delays_s if delays_s.shape == samples.shape[:2] else delays_s.T
    if not pitch or matches["probe.radius_m"] or delays_s.shape != samples.shape[:2]:
        return {}
    sines = np.diff(delays_s) * (speed.values if speed else common.SOUND_SPEED_M_S) / pitch.values
    if not (np.ptp(sines, axis=1).max() < 1e-3 and np.abs(sines).max() < 1):
        return {}
    angle_deg = np.degrees(np.arcsin(sines.mean(axis=1))).round(4) + 0.0
    guesses = {
        "kind": Guess("plane-wave", f"{name} is linear across the probe"),
        "angle_deg": Guess(round_numbers(angle_deg), f"the slope of {name}"),
    }
    if not delays_s.min(axis=1).any():
        guesses["time_zero"] = Guess("first-firing", f"{name} starts at 0")
    return guesses
