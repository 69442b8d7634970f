"""Other tools' files, and measured data, against the answers in `truth.json`."""

import dataclasses

import numpy as np
import pytest
import scipy.optimize
from scipy.interpolate import RegularGridInterpolator

from deepformer_jax import (
    Grid,
    Recipe,
    form_image,
    load_model,
    open_recording,
    reconstruct,
    to_bmode,
)
from deepformer_jax.core.metrics import compute_contrast_db, compute_fwhm
from deepformer_jax.core.similarity import compute_similarity
from tests.support import find_peak_near, relative_error

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("the reference recordings")]

POINT_FILES = [
    "points_focused.uff",
    "points_focused_iq.uff",
    "points_focused.zea.hdf5",
    "points_supra_0.raw.xz",
]
CYST_OPTIONS = {"depth_range_m": (11e-3, 29e-3), "lines_per_transmit": 1}


@pytest.mark.parametrize("name", POINT_FILES)
def test_points_land_within_a_tenth_of_a_millimetre(data, truth, name):
    images = reconstruct(open_recording(data / name), lines_per_transmit=1)
    for target_m in truth[name]["targets_xz"]:
        actual_m = find_peak_near(
            images.envelope[0], images.x_m, images.z_m, target_m, radius_m=2.5e-3
        )
        assert np.linalg.norm(actual_m - target_m) < 0.1e-3


def test_mv_is_narrower_than_das_and_within_a_tenth_of_a_millimetre(data, truth):
    """On a strip of fine lines through each point, with the strips side by side in one grid."""
    name = POINT_FILES[0]
    recording = open_recording(data / name)
    targets_m, x_m = np.array(truth[name]["targets_xz"]), np.linspace(-0.6e-3, 0.6e-3, 48)
    offsets_m = np.arange(-1e-3, 1e-3, 0.07e-3)
    z_m = offsets_m[:, None] + np.repeat(targets_m[:, 1], len(x_m))
    grid = Grid.from_points(np.broadcast_to((targets_m[:, :1] + x_m).ravel(), z_m.shape), z_m)
    images = np.abs(
        [
            form_image(recording[0], recording.acquisition, grid=grid, method=m)
            for m in ("das", "mv")
        ]
    )
    for strip in np.split(images, len(targets_m), axis=2):
        wide, narrow = strip[:, np.abs(offsets_m) < 0.4e-3].max(axis=1)
        assert compute_fwhm(narrow, x_m) < 0.8 * compute_fwhm(wide, x_m)
        depth, line = np.unravel_index(strip[1].argmax(), strip[1].shape)
        assert np.hypot(offsets_m[depth], x_m[line]) < 0.1e-3


def test_supras_beam_is_recovered_from_its_delays(data, truth):
    acquisition = open_recording(data / "points_supra.mock").acquisition
    expected = truth["points_supra_0.raw.xz"]
    assert acquisition.transmits.focus_m[0] == pytest.approx(expected["focus_depth"], rel=0.002)
    assert acquisition.transmits.aperture_m[0] == pytest.approx(32 * expected["pitch"], rel=1e-4)
    assert acquisition.center_frequency_hz == pytest.approx(expected["center_frequency"], rel=0.1)


def test_delayed_channels_match_ustb(data):
    reference = np.load(data / "cyst_reference.npz")
    recording = open_recording(data / "cyst_focused.uff")
    grid = Grid.from_axes(reference["x"], reference["z"])
    echoes = form_image(
        recording[0],
        recording.acquisition,
        grid=grid,
        recipe=Recipe(f_number=0.01),
        method=lambda channels: channels.values.transpose(1, 2, 0),
    )
    carrier = np.exp(4j * np.pi * grid.z_m / recording.acquisition.wavelength_m)
    # Most of the difference is ustb's, which interpolates linearly with the carrier left in.
    assert (
        relative_error(echoes * carrier[..., None], reference["delayed"].transpose(1, 0, 2)) < 0.15
    )


def test_cyst_is_hypoechoic(data, truth):
    images = reconstruct(open_recording(data / "cyst_focused.uff"), method="mv", **CYST_OPTIONS)
    cyst, envelope = truth["cyst_focused.uff"]["cyst"], images.envelope[0]
    from_edge_m = (
        np.hypot(images.x_m - cyst["centre_xz"][0], images.z_m - cyst["centre_xz"][1])
        - cyst["radius"]
    )
    assert (
        compute_contrast_db(
            envelope[from_edge_m < -0.5e-3], envelope[abs(from_edge_m - 1.25e-3) < 0.75e-3]
        )
        < -30
    )


@pytest.mark.parametrize(
    ("name", "method"),
    [("notch_focused.uff", "das"), ("notch_focused.uff", "mv"), ("notch_fmc.uff", "das")],
)
def test_measured_notch_and_back_wall_positions(data, truth, name, method):
    images = reconstruct(open_recording(data / name), method=method, lines_per_transmit=1)
    expected, envelope, z_m = truth[name]["check"], images.envelope[0], images.z_m[:, 0]
    notch_m = find_peak_near(envelope, images.x_m, images.z_m, (0, 22e-3), radius_m=10e-3)
    assert np.linalg.norm(notch_m - expected["notch_xz"]) < 0.4e-3
    wall_m = z_m[np.argmax(envelope.mean(axis=1) * (z_m > 30e-3))]
    assert wall_m == pytest.approx(expected["back_wall_z"], abs=0.3e-3)


def test_measured_disk_position(data, truth):
    images = reconstruct(open_recording(data / "disk_planewave.zea.hdf5"), method="das")
    brightness = RegularGridInterpolator(
        (images.z_m[:, 0], images.x_m[0]), images.envelope.mean(axis=0)
    )
    around = np.exp(2j * np.pi * np.arange(360) / 360)

    def edge_step(circle_mm):
        x, z, radius = circle_mm / 1e3
        inner, outer = (x + 1j * z + (radius + side) * around for side in (-0.3e-3, 0.3e-3))
        return np.mean(brightness((outer.imag, outer.real)) - brightness((inner.imag, inner.real)))

    found_mm = scipy.optimize.minimize(
        edge_step, [0, 22, 10], method="Powell", bounds=[(-2, 2), (20, 24), (9, 11)]
    ).x
    disk = truth["disk_planewave.zea.hdf5"]["check"]["disk"]
    np.testing.assert_allclose(found_mm[:2] / 1e3, disk["centre_xz"], atol=0.1e-3)
    assert found_mm[2] / 1e3 == pytest.approx(disk["radius"], abs=0.3e-3)


def measure_ssim_against_mv(recording, model, options):
    """Return the first frame's SSIM, from half of the transmits, against MV from all."""
    recording = dataclasses.replace(recording, n_frames=1)
    image = reconstruct(recording, model=model, keep_every=2, **options)
    target = reconstruct(recording, method="mv", **options)
    is_grey = np.abs(image.bmode - 0.5) < 0.4
    white = np.median((image.envelope / 10 ** (2.5 * (image.bmode - 1)))[is_grey])
    return compute_similarity(image.bmode[0], to_bmode(target.envelope[0], white, 50.0))[0]


@pytest.mark.parametrize(
    ("name", "options", "documented_ssim"),
    [
        ("cyst_focused.uff", CYST_OPTIONS, 0.950),
        ("notch_focused.uff", {"lines_per_transmit": 1}, 0.991),
        ("disk_planewave.zea.hdf5", {"lines_per_transmit": 1}, 0.977),
    ],
)
def test_builtin_has_its_documented_ssim(data, name, options, documented_ssim):
    """The manual gives three decimals. On the cyst, multi-line MV has 0.924."""
    model = load_model("builtin")
    actual = measure_ssim_against_mv(open_recording(data / name), model, options)
    assert actual == pytest.approx(documented_ssim, abs=0.002)
