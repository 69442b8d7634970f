"""Synthetic files with known echoes must give the geometry that explains those echoes."""

import h5py
import numpy as np
import pytest

from deepformer_jax import InputError, open_recording
from deepformer_jax.formats.describe import describe_recording
from tests.formats.point_files import (
    FOCUS_M,
    assert_point_target_is_focused,
    write_supra,
    write_uff,
    write_zea,
)
from tests.support import (
    CENTER_HZ,
    ELEMENT_X_M,
    PITCH_M,
)


@pytest.mark.parametrize("kind", ["focused", "plane", "single", "diverging"])
@pytest.mark.parametrize("iq", [False, True])
def test_uff_images_point_target(tmp_path, kind, iq):
    assert_point_target_is_focused(write_uff(tmp_path / "scan.UFF", kind, iq=iq))


def test_frames_are_read_lazily(tmp_path):
    path = write_uff(tmp_path / "loop.uff", frames=3, pulse=False)
    recording = open_recording(path)
    assert describe_recording(recording)["center_frequency_hz"] == CENTER_HZ
    np.testing.assert_allclose(np.max(list(recording), axis=(1, 2, 3)), [1e3, 500, 333], rtol=0.01)
    with h5py.File(path, "r+") as file:
        file["channel_data/data"][2, 0, 0, 0] = np.nan
    assert recording[1].shape == (3, 32, 512)
    with pytest.raises(InputError, match=r"loop\.uff: frame 2 has NaN"):
        recording[2]


@pytest.mark.parametrize("kind", ["focused", "plane", "single"])
@pytest.mark.parametrize("options", [{}, {"iq": True}, {"waveform": True}])
def test_zea_images_point_target(tmp_path, kind, options):
    assert_point_target_is_focused(write_zea(tmp_path / "scan.hdf5", kind, **options))


@pytest.mark.parametrize(
    ("name", "as_json"), [("scan.mock", False), ("scan.mock", True), ("scan.json", True)]
)
def test_supra_images_point_target(tmp_path, name, as_json):
    path = write_supra(tmp_path, name, as_json)
    assert len(assert_point_target_is_focused(path)) == 2
    transmits = open_recording(tmp_path / "scan_0.raw").acquisition.transmits
    np.testing.assert_allclose(transmits.focus_m, FOCUS_M, rtol=1e-6)
    np.testing.assert_allclose(transmits.aperture_m, 13 * PITCH_M, rtol=1e-6)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("tracks/track_0/scan/sampling_frequency", 25.0, "sampling frequency is 25 Hz"),
        ("probe/probe_geometry", np.outer(1e3 * ELEMENT_X_M, [1, 0, 0]), "element pitch"),
        ("probe/probe_geometry", np.outer(ELEMENT_X_M, [1, 0, 0.2]), "neither along the x axis"),
        ("tracks/track_0/scan/t0_delays", np.full((3, 32), np.nan), "delay is not finite"),
        ("tracks/track_0/data/raw_data", np.zeros((1, 3, 512, 20, 1)), "20 channels"),
        ("tracks/track_0/data/raw_data", np.zeros((0, 3, 512, 32, 1)), "no frames"),
        ("tracks/track_0/scan/initial_times", None, "initial_times is missing"),
        ("probe/probe_geometry", h5py.ExternalLink("other.hdf5", "/geometry"), "is a link"),
    ],
)
def test_invalid_zea_metadata_is_named(tmp_path, field, value, message):
    with h5py.File(write_zea(tmp_path / "scan.hdf5"), "r+") as file:
        del file[field]
        if value is not None:
            file[field] = value
    with pytest.raises(InputError, match=rf"scan\.hdf5: .*{message}"):
        open_recording(tmp_path / "scan.hdf5")


def test_oversized_zea_header_is_rejected(tmp_path):
    with h5py.File(write_zea(tmp_path / "scan.hdf5"), "r+") as file:
        del file["tracks/track_0/data/raw_data"]
        file.create_dataset(
            "tracks/track_0/data/raw_data", (1, 3, 10**11, 32, 1), "i2", chunks=True
        )
    with pytest.raises(InputError, match="size of a frame"):
        open_recording(tmp_path / "scan.hdf5")


@pytest.mark.parametrize("kept_fraction", [0.0, 0.01, 0.6])
def test_truncated_files_are_rejected(tmp_path, kept_fraction):
    paths = [write_uff(tmp_path / "a.uff"), write_zea(tmp_path / "a.h5")]
    paths += [write_supra(tmp_path, "scan.mock", False), write_supra(tmp_path, "scan.json", True)]
    for path in [*paths, tmp_path / "scan_0.raw"]:
        content = path.read_bytes()
        path.write_bytes(content[: int(kept_fraction * len(content))])
        with pytest.raises(InputError, match=path.name):
            open_recording(path)
        path.write_bytes(content)


def test_missing_supra_file_is_named(tmp_path):
    metadata = write_supra(tmp_path, "scan.mock", False)
    (tmp_path / "scan_0.raw").rename(tmp_path / "other_0.raw")
    with pytest.raises(InputError, match=r"expected scan_0\.raw"):
        open_recording(metadata)
    with pytest.raises(InputError, match=r"expected other\.mock"):
        open_recording(tmp_path / "other_0.raw")
