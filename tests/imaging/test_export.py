"""What an export includes and refuses, and its programs for JAX. See test_vmfb.py for IREE."""

import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core.execution import Job, execute_on_any_platform
from deepformer_jax.imaging.export import PLATFORMS, check_export_options
from deepformer_jax.models.quicknat.convolution import convolve
from tests.formats.matlab_files import save_variables
from tests.formats.sequence_files import (
    Shot,
    create_verasonics_variables,
    simulate_echoes,
    write_zea_track,
)
from tests.imaging.exports import list_local_paths
from tests.support import (
    CENTER_HZ,
    ELEMENT_X_M,
    PITCH_M,
    PLANE_WAVE,
    SAMPLING_HZ,
    capture_error,
    create_acquisition,
    create_noise_frame,
    create_point_frame,
    create_recording,
    relative_error,
    run_command,
)

POINT_M, ONE_SHOT = (1e-3, 8e-3), [Shot()]
RECORDING = create_recording(PLANE_WAVE, [create_point_frame(POINT_M).astype(np.float32)])


def wrap_array(samples, **keys):
    return df.Recording.from_array(
        samples,
        axes=["transmit", "channel", "sample"],
        sampling_frequency_hz=SAMPLING_HZ,
        center_frequency_hz=CENTER_HZ,
        probe={"elements": 32, "pitch_m": PITCH_M},
        transmits={"kind": "plane-wave"},
        **keys,
    )


def open_conjugated_iq(_):
    carrier = np.exp(2j * np.pi * CENTER_HZ / SAMPLING_HZ * np.arange(512))
    return wrap_array(create_point_frame(POINT_M, analytic=True).conj() * carrier, q_sign=-1)


def open_verasonics(path, shots=ONE_SHOT, connector=None, **receive_fields):
    variables = create_verasonics_variables(
        shots, simulate_echoes(shots)[None], connector=connector
    )
    variables["Trans"]["ConnectorES"] = variables["Trans"]["Connector"]
    for receive in variables["Receive"]:
        receive |= receive_fields
    return df.open_recording(save_variables(path / "a.mat", variables))


def open_zea(path, shots, **fields):
    frames = simulate_echoes(shots)[None]
    return df.open_recording(write_zea_track(path / "a.hdf5", shots, frames, **fields))


def open_chirp(path):
    time_s = np.arange(1000) / 250e6
    chirp = np.hanning(1000) ** 0.2 * np.sin(2 * np.pi * (3e6 + 5e11 * time_s) * time_s)
    return open_zea(path, [Shot()], waveforms_two_way=[chirp])


def synthesize_scan_lines(_):
    acquisition = create_acquisition(ELEMENT_X_M[:3], focus_m=0)
    recording = create_recording(acquisition, [create_noise_frame(acquisition)])
    return df.adjust(recording, scan_lines_focus_m=8e-3)


OPENERS = {
    "conjugation for q_sign": open_conjugated_iq,
    "pulse compression": open_chirp,
    "decoding": lambda path: open_zea(
        path, [Shot(weights=np.ones(32)), Shot(weights=np.resize([1, -1], 32))]
    ),
    "sorting of channels": lambda path: open_verasonics(path, connector=np.arange(32)[::-1]),
    "alignment of I and Q": lambda path: open_verasonics(path, sampleMode="BS100BW", quadDecim=2),
    "interleaving": lambda path: open_verasonics(
        path, [Shot(), Shot(np.full(32, 0.25 / CENTER_HZ))], sampleMode="NS200BWI"
    ),
    "aberration correction": lambda _: df.adjust(RECORDING, element_delays_s=np.full(32, 1e-8)),
    "synthesis of scan lines": synthesize_scan_lines,
}


@pytest.mark.parametrize("step", OPENERS)
def test_export_refuses_a_step_that_it_would_omit(tmp_path, step):
    recording = df.adjust(OPENERS[step](tmp_path), time_offset_s=1e-8)
    with pytest.raises(df.InputError, match=f"{step}.* cannot be exported.*--corrected-frames"):
        df.export_reconstructor(recording, tmp_path / "a.hlo")
    assert not (tmp_path / "a.hlo").exists()


def test_unchanged_verasonics_samples_list_no_step(tmp_path):
    recording = open_verasonics(tmp_path)
    assert recording.conversions == recording.corrections == ()


def test_corrected_frames_lifts_the_refusal(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("deepformer_jax.imaging.export._serialize_function", lambda *_: b"program")
    monkeypatch.setattr(df.Reconstructor, "levels", (1.0, 1.0))
    open_verasonics(tmp_path, connector=np.arange(32)[::-1])
    command = ("export", "--like", tmp_path / "a.mat", "--out", tmp_path / "a.hlo")
    assert "sorting of channels" in capture_error(capsys, *command)
    run_command(*command, "--corrected-frames")
    assert (tmp_path / "a.hlo").read_bytes() == b"program"


def test_program_takes_unsigned_samples_and_holds_no_path(tmp_path):
    signed = np.rint(1000 * RECORDING[0])
    stored, path = (signed + 2048).astype(np.uint16), tmp_path / "a.hlo"
    df.export_reconstructor(wrap_array(stored), path)
    actual = jax.export.deserialize(bytearray(path.read_bytes())).call(np.float32(stored))
    expected = df.reconstruct(create_recording(PLANE_WAVE, [signed]))
    assert relative_error(actual["iq"], expected.iq[0]) < 1e-3
    assert not list_local_paths(path)
    assert jax.config.jax_traceback_in_locations_limit > 0
    check_export_options(path, None)  # an earlier export is replaceable


def test_missing_iree_is_reported_before_opening_inputs(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "iree", None)
    arguments = ("--like", tmp_path / "absent.uff", "--out", tmp_path / "a.vmfb")
    assert "with its iree extra" in capture_error(capsys, "export", *arguments)


@pytest.mark.parametrize(
    ("arguments", "message"), [((), "specify --like"), (("--cpu", "host"), "only to a .vmfb")]
)
def test_export_rejects_invalid_arguments(tmp_path, capsys, arguments, message):
    assert message in capture_error(capsys, "export", *arguments, "--out", tmp_path / "a.hlo")


def lower_for_platform(function, target, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(target,)).as_text()


def test_only_cuda_uses_the_plain_convolution():
    arguments = jnp.zeros((1, 8, 8, 2)), jnp.zeros((5, 5, 2, 2))
    assert [
        "stablehlo.convolution" in lower_for_platform(convolve, target, *arguments)
        for target in PLATFORMS
    ] == [False, True]


def test_cuda_uses_larger_blocks():
    def map_sine():
        return execute_on_any_platform(Job(jax.tree_util.Partial(jnp.sin), 64, 2**16))

    cpu_size, cuda_size = (
        int(re.search(r"sine .*tensor<(\d+)x", lower_for_platform(map_sine, target))[1])
        for target in PLATFORMS
    )
    assert cpu_size < cuda_size == 64
