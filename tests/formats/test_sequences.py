"""Sequences that scanners record: any delays, repeated transmits, codes, and parts."""

import json

import h5py
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.acquisition.default_grid import create_default_grid
from deepformer_jax.acquisition.firing import (
    compute_firing,
    compute_firing_times_s,
    has_ideal_delays,
)
from deepformer_jax.acquisition.subsampling import subsample
from tests.formats.matlab_files import save_variables
from tests.formats.point_files import write_supra, write_uff
from tests.formats.sequence_files import (
    CONVEX_M,
    FLAT_M,
    LINES_X_M,
    ONES,
    PLANE_WAVES,
    RADIUS_M,
    SINGLE_ELEMENTS,
    Shot,
    create_focused_shot,
    create_lines,
    create_steered_shot,
    create_verasonics_variables,
    open_zea,
    simulate_echoes,
    summarize_parts,
    write_verasonics,
    write_zea_track,
)
from tests.support import ELEMENT_X_M, capture_error, relative_error, run_command


def draw_transmits(rng, kind, elements_m):
    if kind == "focused":
        depth_m = rng.uniform(7e-3, 9e-3)
        return [create_focused_shot([x_m, depth_m], elements_m) for x_m in LINES_X_M]
    if kind == "diverging":
        sources_m = rng.uniform([-2e-3, -8e-3], [2e-3, -3e-3], (6, 2))
        return [create_focused_shot(source_m, elements_m) for source_m in sources_m]
    shots = [create_steered_shot(angle_rad) for angle_rad in rng.uniform(-0.25, 0.25, 6)]
    if kind == "steered":
        return shots
    cubics_s = np.outer(rng.uniform(0.1e-6, 0.15e-6, 6), np.linspace(-1, 1, 32) ** 3 + 1)
    return [Shot(shot.delays_s + cubic_s) for shot, cubic_s in zip(shots, cubics_s, strict=True)]


@pytest.mark.parametrize("seed", range(16))
def test_random_sequence_has_its_samples_and_delays_in_both_formats(tmp_path, seed):
    rng = np.random.default_rng(seed)
    elements_m = (FLAT_M, CONVEX_M)[seed % 2]
    kind = ("steered", "diverging", "focused", "cubic")[seed // 2 % 4]
    apertures = rng.permutation(32).reshape(rng.choice([1, 2, 4]), -1)
    transmits = draw_transmits(rng, kind, elements_m)
    order = rng.permutation(list(np.ndindex(len(transmits), len(apertures))))
    repetition_count, frame_count = rng.integers(1, 4, 2)
    shots = [transmits[i]._replace(receivers=apertures[j]) for i, j in order] * repetition_count
    gains = 1 + np.arange(frame_count * repetition_count) / 4
    echoes = rng.integers(-99, 99, (6, 32, 16)) * 4
    frames = np.multiply.outer(gains, echoes[order[:, 0]]).reshape(frame_count, len(shots), 32, -1)
    first_order = list(dict.fromkeys(order[:, 0]))
    delays_s = [transmits[index].delays_s for index in first_order]
    wiring = rng.permutation(32), rng.integers(frame_count)
    for path in (
        write_verasonics(tmp_path / "a.mat", shots, frames, elements_m, *wiring),
        write_zea_track(tmp_path / "a.hdf5", shots, frames, elements_m),
    ):
        recording = df.open_recording(path)
        acquisition = recording.acquisition
        expected = np.take_along_axis(
            echoes[first_order], acquisition.channel_element[..., None], axis=1
        )
        np.testing.assert_array_equal(np.sort(acquisition.channel_element), [np.arange(32)] * 6)
        np.testing.assert_allclose(list(recording), np.multiply.outer(gains, expected))
        np.testing.assert_allclose(compute_firing_times_s(acquisition), delays_s, atol=1e-12)
        np.testing.assert_allclose(acquisition.probe.element_positions_m, elements_m, atol=1e-8)
        if kind in ("focused", "diverging"):
            assert acquisition.transmits.kind == kind
            assert has_ideal_delays(acquisition)


@pytest.mark.parametrize("angle_rad", [0.0, 0.2])
def test_unstated_foci_give_parallel_lines_despite_cut_apertures(tmp_path, angle_rad):
    origins_x_m = ELEMENT_X_M[::3]
    shots = [
        create_focused_shot(
            [x_m + 6e-3 * np.sin(angle_rad), 6e-3 * np.cos(angle_rad)],
            weights=1.0 * (np.abs(ELEMENT_X_M - x_m) < 1.9e-3),
        )
        for x_m in origins_x_m
    ]
    transmits = open_zea(tmp_path, shots).acquisition.transmits
    np.testing.assert_allclose(transmits.origin_x_m, origins_x_m, atol=1e-5)
    np.testing.assert_allclose(transmits.angle_rad, angle_rad, atol=2e-3)


@pytest.mark.parametrize(("elements_m", "radius_m"), [(FLAT_M, 0.0), (CONVEX_M, RADIUS_M)])
def test_unstated_foci_on_an_arc_give_a_sector(tmp_path, elements_m, radius_m):
    angles_rad = np.linspace(-0.2, 0.2, 6)
    foci_m = (radius_m + 6e-3) * np.c_[np.sin(angles_rad), np.cos(angles_rad)] - [0, radius_m]
    shots = [
        create_focused_shot(
            focus_m, elements_m, 1.0 * (np.abs(ELEMENT_X_M - radius_m * angle_rad) < 2e-3)
        )
        for focus_m, angle_rad in zip(foci_m, angles_rad, strict=True)
    ]
    path = write_zea_track(tmp_path / "a.hdf5", shots, simulate_echoes(shots)[None], elements_m)
    transmits = df.open_recording(path).acquisition.transmits
    np.testing.assert_allclose(transmits.angle_rad, angles_rad, atol=1e-3)


def create_coded_shots(code):
    rng, hadamard = np.random.default_rng(0), np.ones((1, 1))
    while len(hadamard) < 32:
        hadamard = np.kron(hadamard, [[1, 1], [1, -1]])
    if code == "random delays":
        return [Shot(delays_s) for delays_s in rng.uniform(0, 1e-6, (64, 32))]
    weights = hadamard if code == "hadamard" else (1 - hadamard[1:]) / 2
    return [create_steered_shot(0.1)._replace(weights=row) for row in weights]


@pytest.mark.parametrize("code", ["hadamard", "zeros and ones", "random delays"])
def test_coded_transmits_decode_to_single_elements(tmp_path, code):
    recording = open_zea(tmp_path, create_coded_shots(code))
    transmits = recording.acquisition.transmits
    assert transmits.kind == "single-element"
    singles = zip(SINGLE_ELEMENTS[-len(transmits) :], transmits.first_sample_s, strict=True)
    expected = simulate_echoes(
        [shot._replace(delays_s=-start_s * ONES) for shot, start_s in singles]
    )
    assert relative_error(recording[0], expected) < 0.02


def test_inverted_transmits_are_read_at_positive_polarity(tmp_path):
    shots = [shot._replace(weights=(-1) ** i * ONES) for i, shot in enumerate(PLANE_WAVES)]
    recording = open_zea(tmp_path, shots)
    np.testing.assert_array_equal(recording.acquisition.transmits.element_weights, 1)
    np.testing.assert_allclose(recording[0], simulate_echoes(PLANE_WAVES), atol=1e-3)


def test_window_with_negative_rounding_errors_is_no_code(tmp_path):
    shot = Shot(weights=np.blackman(32))
    assert shot.weights[0] < 0
    recording = open_zea(tmp_path, [shot])
    assert recording.acquisition.transmits.kind == "plane-wave"
    np.testing.assert_allclose(recording[0], simulate_echoes([shot]), atol=1e-3)


def test_half_matrix_equals_full_matrix(tmp_path):
    shots = [shot._replace(receivers=np.arange(i, 32)) for i, shot in enumerate(SINGLE_ELEMENTS)]
    full = simulate_echoes(shots)
    half = df.open_recording(write_verasonics(tmp_path / "a.mat", shots, full[None]))
    acquisition, complete_frame = subsample(half.acquisition, df.Subsampling())
    np.testing.assert_array_equal(acquisition.channel_element, np.tile(np.arange(32), (32, 1)))
    np.testing.assert_allclose(complete_frame(half[0]), full, atol=0.6)


def test_shallow_diverging_wave_gets_a_sector(tmp_path):
    recording = open_zea(tmp_path, [create_focused_shot([0, -3e-3])], np.ones((1, 32, 250)))
    grid = create_default_grid(recording.acquisition)
    assert grid.angle_rad.max() == pytest.approx(np.arctan(3.2 / 3), abs=1e-3)


def test_grid_reaches_as_deep_as_the_unsteered_wave_of_a_short_record(tmp_path):
    shots = [create_steered_shot(angle_rad) for angle_rad in (-1.0, 0, 1.0)]
    grid = create_default_grid(open_zea(tmp_path, shots, np.ones((3, 32, 140))).acquisition)
    assert grid.depth_m[-1] == pytest.approx(139 / 20e6 * 1540 / 2)


@pytest.mark.parametrize(
    ("shots", "expected"),
    [
        (create_lines(8e-3) + [Shot()] * 4, {"focused": (1, 6), "plane-wave": (4, 1)}),
        (PLANE_WAVES + PLANE_WAVES[:2] * 3, {"scan": (1, 6), "ensemble": (3, 2)}),
        (PLANE_WAVES + [Shot()] * 8, {"scan": (1, 6), "ensemble": (8, 1)}),
        (PLANE_WAVES[:3] * 3 + PLANE_WAVES[:2], {"scan": (3, 3), "ensemble": (1, 2)}),
        (PLANE_WAVES + SINGLE_ELEMENTS, {"plane-wave": (1, 6), "single-element": (1, 32)}),
        (
            create_lines(8e-3, -0.2) + create_lines(8e-3, 0.2),
            {"steered-11.5deg": (1, 6), "steered+11.5deg": (1, 6)},
        ),
        (
            [s._replace(weights=s.weights * gain) for s in create_lines(8e-3) for gain in (1, 0.5)],
            {"aperture-1": (1, 6), "aperture-2": (1, 6)},
        ),
        ([Shot(), Shot(weights=-ONES)], {"difference": (1, 1), "sum": (1, 1)}),
    ],
)
def test_mixed_transmits_become_parts(tmp_path, shots, expected):
    fields = {}
    if "steered+11.5deg" in expected:
        fields = {
            "polar_angles": np.repeat([-0.2, 0.2], 6),
            "focus_distances": np.full(12, 8e-3),
            "transmit_origins": np.outer(np.tile(LINES_X_M, 2), [1, 0, 0]),
        }
    frames = np.ones((1, len(shots), 32, 16))
    assert summarize_parts(write_zea_track(tmp_path / "a.h5", shots, frames, **fields)) == expected


def test_verasonics_buffers_samplings_and_unlike_frames_become_parts(tmp_path):
    variables = create_verasonics_variables(PLANE_WAVES[:4], np.ones((4, 4, 32, 16)))
    receives, events = variables["Receive"], variables["Event"]
    for receive in receives[8:]:
        receive |= {"bufnum": 2, "framenum": receive["framenum"] - 2}
    samples = variables["RcvData"][0]
    variables["RcvData"] = samples[..., :2], samples[..., 2:]
    variables["Resource"]["RcvBuffer"] = [{"numFrames": 2}] * 2
    for frame in (0, 4):
        receives[frame + 2]["sampleMode"], events[frame + 3]["tx"] = "BS100BW", 0
    for event in events[12:]:
        event["tx"] = 1
    assert summarize_parts(save_variables(tmp_path / "a.mat", variables)) == {
        "buffer-1-NS200BW": (2, 2),
        "buffer-1-BS100BW": (2, 1),
        "buffer-1-passive": "the acquisitions receive without a transmit",
        "buffer-2-frames-1": (1, 4),
        "buffer-2-frames-2": (4, 1),
    }


def test_uff_objects_are_parts(tmp_path):
    with h5py.File(write_uff(tmp_path / "a.uff"), "r+") as file:
        file.copy("channel_data", "repeat")
        file["repeat/data"][...] = 0
    assert summarize_parts(tmp_path / "a.uff") == {"channel_data": (1, 3), "repeat": (1, 3)}
    assert not df.open_recording(tmp_path / "a.uff", part="repeat")[0].any()


def test_parts_are_listed_selected_and_never_dropped_silently(tmp_path, capsys, log):
    path = tmp_path / "a.hdf5"
    for label, shots in (("lines", create_lines(8e-3)), ("planes", PLANE_WAVES[:3])):
        write_zea_track(path, shots, simulate_echoes(shots)[None], label=label)
    with h5py.File(path, "r+") as file:
        file["tracks/track_2/label"], file["tracks/track_2/transmit_only"] = "push", True
    assert [df.open_recording(path, part).part for part in (1, "1", "planes")] == ["planes"] * 3
    assert not log.text
    assert df.open_recording(path).part == "lines"
    assert "0 (lines), 1 (planes), 2 (push); reading lines" in log.text

    run_command("inspect", path)
    assert "planes: 1 × 3 plane-wave transmits" in capsys.readouterr().out
    run_command("inspect", path, "--part", 1, "--json")
    description = json.loads(capsys.readouterr().out)
    assert description["n_transmits"] == 3
    assert [part["name"] for part in description["parts"]] == ["lines", "planes", "push"]
    for part, message in ((3, "no part '3'; the parts are 0 (lines)"), ("push", "transmit_only")):
        error = capture_error(
            capsys, "reconstruct", path, "--part", part, "--out", path.parent / "a.png"
        )
        assert message in error


def test_supra_edge_apertures_are_shifted_inward(tmp_path):
    acquisition = df.open_recording(write_supra(tmp_path, "scan.mock", False)).acquisition
    firing = compute_firing(acquisition)
    expected = np.clip(np.arange(32) - 6, 0, 19)[:, None] + np.arange(13)
    np.testing.assert_array_equal(firing.element[:, :13], expected)
    np.testing.assert_array_equal(firing.weight, np.tile(np.arange(16) < 13, (32, 1)))
    np.testing.assert_allclose(firing.delay_s[:, :13].min(1), acquisition.transmits.first_sample_s)


def test_matrix_probe_is_refused(tmp_path):
    path = write_zea_track(tmp_path / "a.hdf5", [Shot()], np.ones((1, 1, 32, 16)))
    with h5py.File(path, "r+") as file:
        file["probe/probe_geometry"][:, :2] = 0.3e-3 * np.array(list(np.ndindex(8, 4)))
    with pytest.raises(df.InputError, match="matrix probe"):
        df.open_recording(path)
