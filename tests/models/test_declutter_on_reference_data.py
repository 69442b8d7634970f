"""The shipped declutter model on another simulator's body wall, and on measured recordings."""

import functools
import runpy

import h5py
import numpy as np
import pytest
from scipy import ndimage

import deepformer_jax as df

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("the declutter model")]

KNOWN_FAILURE = pytest.mark.xfail(
    reason="see Failures in docs/models.md", raises=AssertionError, strict=True
)
ROWS = {"half": ("focused", 2), "quarter": ("focused", 4), "three plane waves": ("3", 1)}


@pytest.fixture(scope="module")
def score_row(data, tmp_path_factory):
    """Return a function that scores one row with the reference data's own tool."""
    if not (path := data.parent / "tools/score_wall.py").exists():
        pytest.skip(f"{path} is missing")
    tool, truth = runpy.run_path(path), dict(np.load(data / "body_wall.npz"))

    @functools.cache
    def open_scan(medium, transmits):
        scan_path = tmp_path_factory.mktemp("scan") / "scan.npy"
        tool["write_scan"](truth[medium], transmits, scan_path)
        return df.open_recording(scan_path)

    def score(medium, row, **options):
        transmits, keep_every = ROWS[row]
        images = df.reconstruct(open_scan(medium, transmits), keep_every=keep_every, **options)
        axes = images.z_m[:, 0], images.x_m[0]
        indices = [
            np.interp(truth[name], axis, np.arange(len(axis)))
            for name, axis in zip(("z_m", "x_m"), axes, strict=True)
        ]
        envelope = ndimage.map_coordinates(images.envelope[0], indices, order=1)
        return tool["compute_metrics"](envelope, truth)

    return score


@pytest.mark.parametrize("row", ROWS)
def test_body_wall_is_removed_and_nothing_is_hidden(score_row, row):
    model = df.load_model("declutter")
    wall, clean = (score_row(medium, row, model=model) for medium in ("wall", "clean"))
    for scores in (wall, clean):
        assert scores["sheet_db"] > 10.5
        assert 1.7 < scores["speckle_snr"] < 2.1
        assert scores["false_dark_db"] > -5
    baseline = score_row("clean", row, model=df.load_model("declutter", strength=0.0))
    assert clean["ssim"] >= baseline["ssim"]
    targets = {
        "half": {"ssim": 0.7, "gcnr": 0.98},
        "quarter": {"ssim": 0.64},
        "three plane waves": {"gcnr": 0.95},
    }
    for name, target in targets[row].items():
        assert wall[name] >= target


def open_muscle(data):
    with h5py.File(data / "muscle_in_vivo.hdf5") as file:
        samples = file["data/rf_data/frame_1/shot_1"][()]
    return df.Recording.from_array(
        samples,
        axes=["channel", "sample"],
        sampling_frequency_hz=20e6,
        center_frequency_hz=5.2083e6,
        probe={"elements": 192, "pitch_m": 0.23e-3},
        transmits={"kind": "plane-wave"},
    )


def form_images(recording, frame_count=1):
    """Return the grid, and (frame, depth, line) IQ by DAS and by the model."""
    reconstructors = [
        df.Reconstructor(recording, lines_per_transmit=1, **options)
        for options in ({}, {"model": df.load_model("declutter")})
    ]
    return reconstructors[0].grid, *(
        np.stack([reconstructor(recording[index]).iq for index in range(frame_count)])
        for reconstructor in reconstructors
    )


def compare_reflectors_db(grid, das, actual, wavelength_m):
    """Return the change in level of each reflector that DAS shows, and its x.

    A reflector is a local maximum of the RMS over two wavelengths square, below the ring-down and
    within 10 dB of the brightest.
    """
    size = np.maximum(
        np.rint(2 * wavelength_m / np.array([grid.depth_step_m, grid.line_step_m[0]])), 1
    )
    das_db, actual_db = (
        10 * np.log10(ndimage.uniform_filter(np.abs(image) ** 2.0, size.astype(int)).clip(1e-20))
        for image in (das, actual)
    )
    das_db[grid.depth_m < 10 * wavelength_m] = -np.inf
    is_peak = das_db == ndimage.maximum_filter(das_db, 4 * size.astype(int))
    is_peak &= das_db > das_db.max() - 10
    return (actual_db - das_db)[is_peak], grid.x_m[is_peak]


@functools.cache
def measure_reflectors(data, name):
    """Return each reflector's change in level, and its x over the probe's half width."""
    recording = open_muscle(data) if name == "muscle" else df.open_recording(data / name)
    grid, das, actual = form_images(recording)
    wavelength_m = recording.acquisition.wavelength_m
    changes_db, x_m = compare_reflectors_db(grid, das[0], actual[0], wavelength_m)
    return changes_db, x_m / grid.x_m.max()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("muscle", marks=KNOWN_FAILURE),
        "notch_fmc.uff",
        pytest.param("notch_focused.uff", marks=KNOWN_FAILURE),
    ],
)
def test_measured_reflectors_keep_their_level(data, name):
    changes_db, _ = measure_reflectors(data, name)
    assert len(changes_db) >= 2
    np.testing.assert_allclose(changes_db, 0, atol=3)


@pytest.mark.parametrize("name", ["muscle", "notch_focused.uff"])
def test_measured_reflectors_in_the_central_half_keep_their_level(data, name):
    """The known failures are at the edges, where retrospective DAS lowers its gain."""
    changes_db, position = measure_reflectors(data, name)
    central_db = changes_db[np.abs(position) < 0.5]
    assert len(central_db) >= 2
    np.testing.assert_allclose(central_db, 0, atol=3)


@pytest.fixture(scope="module")
def disk(data):
    recording = df.open_recording(data / "disk_planewave.zea.hdf5")
    return *form_images(recording, frame_count=8), recording.acquisition.wavelength_m


@KNOWN_FAILURE
def test_measured_disk_keeps_its_level(disk):
    grid, das, actual, wavelength_m = disk
    changes_db, _ = compare_reflectors_db(grid, das[0], actual[0], wavelength_m)
    np.testing.assert_allclose(changes_db, 0, atol=3)


def test_measured_disk_keeps_its_doppler_velocity(disk, truth):
    grid, das, actual, _ = disk
    x_m, z_m = truth["disk_planewave.zea.hdf5"]["check"]["disk"]["centre_xz"]
    inside = np.hypot(grid.x_m - x_m, grid.z_m - z_m) < 8e-3

    def fit_phase_slope(iq):
        """The axial velocity of a rotating disk is proportional to x."""
        correlation = ndimage.uniform_filter(np.sum(iq[1:] * iq[:-1].conj(), axis=0), (12, 3))
        return np.polyfit(grid.x_m[inside], np.angle(correlation)[inside], 1)[0]

    assert fit_phase_slope(actual) == pytest.approx(fit_phase_slope(das), rel=0.02)
