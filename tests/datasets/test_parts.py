"""Datasets of files with several parts, and of acquisitions with more than ideal waves."""

import dataclasses

import h5py
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.acquisition.default_grid import create_default_grid
from deepformer_jax.datasets import example
from deepformer_jax.datasets.manifest import Manifest
from deepformer_jax.datasets.sources import open_recorded_sources
from deepformer_jax.datasets.split import list_frames
from deepformer_jax.training.stored_datasets import keep_stored_build
from tests.formats.matlab_files import save_variables
from tests.formats.sequence_files import (
    FLAT_M,
    PLANE_WAVES,
    compute_chirp,
    create_focused_shot,
    create_lines,
    create_verasonics_variables,
    simulate_echoes,
    write_verasonics,
    write_zea_track,
)
from tests.support import TINY


def write_tracks(path, **tracks):
    for label, shots in tracks.items():
        write_zea_track(path, shots, simulate_echoes(shots)[None], label=label)
    return path


def test_each_part_that_makes_an_image_is_a_recording(tmp_path, log):
    line = [create_focused_shot([0, 6e-3])]
    write_tracks(tmp_path / "a.h5", lines=create_lines(8e-3), planes=PLANE_WAVES[:2], line=line)
    (tmp_path / "a.h5.yaml").write_text("q_sign: 1")
    sources = open_recorded_sources(tmp_path)
    assert [source.name for source in sources] == ["a.h5#lines", "a.h5#planes"]
    assert [source.reopen().acquisition.shape[0] for source in sources] == [6, 2]
    assert sources[0].digest != sources[1].digest
    assert "part line: an image needs focused transmits on two or more lines" in log.text


def test_example_keeps_firing_lens_and_pass_band(tmp_path):
    with h5py.File(write_tracks(tmp_path / "a.h5", planes=PLANE_WAVES), "r+") as file:
        file["probe/lens_thickness"], file["probe/lens_sound_speed"] = 1e-3, 950.0
    (source,) = open_recorded_sources(tmp_path)
    adjusted = df.adjust(source.recording, pass_band_hz=(4e6, 7e6))
    features = example.create_features(np.float32)
    for expected in (adjusted.acquisition, TINY.create_acquisition()):
        frame, grid = np.zeros(expected.shape, np.float32), create_default_grid(expected)
        original = example.Example(frame, expected, grid, np.zeros(grid.shape, np.float32))
        record = example.encode_example(original, list_frames([source])[0], np.float32)
        record = features.deserialize_example_np(features.serialize_example(record))
        actual = example.decode_example(record).acquisition
        np.testing.assert_equal(dataclasses.asdict(actual), dataclasses.asdict(expected))


@pytest.mark.parametrize("correction", ["lens", "adapter", "chirp"])
def test_corrected_recording_gets_a_new_build_unless_a_run_resumes(tmp_path, correction):
    path, frames = (
        tmp_path / "a.mat",
        np.ones((3, 6, 32, 16)) * np.arange(1, 4)[:, None, None, None],
    )
    if correction == "lens":
        with h5py.File(
            path := write_zea_track(tmp_path / "a.h5", PLANE_WAVES, frames), "r+"
        ) as file:
            file["probe/lens_thickness"] = 1e-3
    elif correction == "adapter":
        write_verasonics(path, PLANE_WAVES, frames, FLAT_M, np.roll(np.arange(32), 5))
    else:
        waveform = compute_chirp(np.arange(1024) / 250e6)
        save_variables(
            path, create_verasonics_variables(PLANE_WAVES, frames) | {"TW": {"Wvfm2Wy": waveform}}
        )
    sources = open_recorded_sources(path)
    manifest = Manifest.from_sources(sources, {"train": list_frames(sources)}, df.Recipe())
    uncorrected = Manifest(**manifest.model_dump(exclude={"corrections"})).fingerprint
    assert manifest.fingerprint != uncorrected
    for fingerprint in (uncorrected, manifest.fingerprint):
        assert keep_stored_build(manifest, fingerprint).fingerprint == fingerprint


def test_fingerprint_depends_on_the_pass_band_and_not_on_the_stored_firing(tmp_path):
    (source,) = open_recorded_sources(write_tracks(tmp_path / "a.h5", planes=PLANE_WAVES))
    stored = source.recording.acquisition
    ideal = dataclasses.replace(stored.transmits, element_delays_s=None, element_weights=None)

    def create_manifest(**changes):
        acquisition = dataclasses.replace(stored, **changes)
        sources = [
            source._replace(
                recording=dataclasses.replace(source.recording, acquisition=acquisition)
            )
        ]
        return Manifest.from_sources(sources, {"train": list_frames(sources)}, df.Recipe())

    full, plain = create_manifest(), create_manifest(transmits=ideal)
    assert full.fingerprint == plain.fingerprint != create_manifest(bandwidth_hz=2e6).fingerprint
    assert full.geometry_of != plain.geometry_of
