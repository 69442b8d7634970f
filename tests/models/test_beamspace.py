"""The beamspace network, with the weights that ship."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core import metrics as quality
from deepformer_jax.core.display import to_bmode
from deepformer_jax.core.signal.demodulation import demodulate, describe_baseband, plan_demodulation
from deepformer_jax.core.similarity import compute_similarity
from deepformer_jax.formats.uff.writer import write_uff
from deepformer_jax.imaging.executors import execute_eagerly
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import create_pipeline
from deepformer_jax.models import shipped
from deepformer_jax.models.architecture import NetworkInput
from deepformer_jax.models.beamspace.virtual_array import Pooling
from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.scan import simulate
from deepformer_jax.simulation.scanner import Scanner
from deepformer_jax.workflows.config import Config
from tests.support import (
    capture_error,
    create_recording,
    relative_error,
    run_command,
    select_accelerator_branches,
)
from tests.training.processes import TINY_CONFIG

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("the built-in model")]

SCANNER = Scanner(elements=40, channels=32, transmit_elements=19, depth_m=16e-3, focus_m=11e-3)
HALF = df.Subsampling(keep_every=2)
CYST_M, RADIUS_M = (0.0, 10e-3), 2.5e-3
CYST_PHANTOM = phantoms.create_cyst_phantom(CYST_M, RADIUS_M, seed=3)


@pytest.fixture(scope="module")
def model():
    return df.load_model("builtin")


def simulate_baseband(phantom):
    """IQ can be rotated in phase, and one kind of samples lets all tests share their programs."""
    recording = simulate(SCANNER, phantom)
    iq = np.asarray(demodulate(recording[0], plan_demodulation(recording.acquisition)))
    return create_recording(describe_baseband(recording.acquisition), [iq])


@pytest.fixture(scope="module")
def cyst():
    return simulate_baseband(CYST_PHANTOM)


def reconstruct_on_paper_grid(recording, model=None, **options):
    """With the model, or else with its target, MV."""
    options = {"method": None if model else "mv", "lines_per_transmit": 1, **options}
    return df.reconstruct(recording, model=model, **options)


def test_weights_are_small_and_come_from_the_builtin_config():
    assert shipped.get_path("builtin").stat().st_size < 2e6
    stored, preset = Config(**shipped.load("builtin")[1]["config"]), df.load_config("builtin")
    assert stored.recipe.resolve() == preset.recipe.resolve()
    assert stored.model_dump(exclude={"recipe"}) == preset.model_dump(exclude={"recipe"})


@pytest.mark.parametrize("factor", [1e-6, 300.0, np.exp(2j), 0.0])
def test_output_is_equivariant_to_gain_and_phase_and_zero_for_zero_input(model, cyst, factor):
    def reconstruct(frame):
        recording = create_recording(cyst.acquisition, [frame])
        return reconstruct_on_paper_grid(recording, model=model, keep_every=2)

    plain, changed = reconstruct(cyst[0]), reconstruct(cyst[0] * np.complex64(factor))
    peak = abs(factor) * plain.envelope.max()
    np.testing.assert_allclose(changed.iq, factor * plain.iq, rtol=0, atol=1e-3 * peak)
    np.testing.assert_allclose(changed.bmode, plain.bmode * bool(factor), atol=2e-3)


def test_untrained_network_equals_multiline_mv(model, cyst):
    untrained = dataclasses.replace(
        model,
        variables=jax.jit(model.architecture.initialize_variables, static_argnums=0)(
            model.spec, jax.random.key(0)
        ),
    )
    actual, expected = (
        reconstruct_on_paper_grid(cyst, keep_every=2, model=m) for m in (untrained, None)
    )
    assert compute_similarity(actual.bmode[0], expected.bmode[0])[0] > 0.98


def test_training_output_matches_inference(model, cyst):
    pipeline = create_pipeline(cyst.acquisition, Options(model=model), HALF)
    data = pipeline.prepare_frame(cyst[0])
    level = float(pipeline.measure_levels(data).reference)
    frame = NetworkInput(pipeline.plan, data, level, execute_eagerly)
    features = model.architecture.extract_features(model.spec, frame)
    stored = model.predict_bmode(features, SCANNER.elements)
    live = to_bmode(np.abs(model.form_image(*frame)), frame.reference, 50.0)
    assert relative_error(np.clip(stored, 0, 1), live) < 5e-3


def test_speckle_and_contrast_are_kept_without_stripes_or_invented_points(model, cyst):
    full, half = (
        reconstruct_on_paper_grid(cyst),
        reconstruct_on_paper_grid(cyst, model=model, keep_every=2),
    )
    from_edge_m = np.hypot(full.x_m - CYST_M[0], full.z_m - CYST_M[1]) - RADIUS_M
    inside, ring = from_edge_m < -0.5e-3, np.abs(from_edge_m - 1.5e-3) < 1e-3
    actual, expected = half.envelope[0], full.envelope[0]
    assert quality.compute_gcnr(actual[inside], actual[ring]) == pytest.approx(
        quality.compute_gcnr(expected[inside], expected[ring]), abs=0.02
    )
    assert quality.compute_speckle_snr(actual[ring]) == pytest.approx(
        quality.compute_speckle_snr(expected[ring]), rel=0.1
    )
    assert actual[inside].max() < 1.5 * expected[inside].max()

    def measure_stripes_db(values):
        values = np.ma.array(values, mask=from_edge_m < 0)[20:-20]
        return 20 * np.log10(values[:, 1:-1:2].mean() / values[:, 2::2].mean())

    for measure in (lambda e: e, lambda e: np.abs(np.gradient(np.log(e + 1e-9), axis=0))):
        stripes_db = measure_stripes_db(measure(actual)) - measure_stripes_db(measure(expected))
        assert abs(stripes_db) < 1


def test_points_keep_their_line_and_have_the_documented_brightness(model):
    """The range is a measurement of the shipped weights against MV, which the manual states."""
    points_m = phantoms.compute_standard_points_m(SCANNER)
    recording = simulate_baseband(phantoms.create_point_phantom(points_m))
    full = reconstruct_on_paper_grid(recording)
    half = reconstruct_on_paper_grid(recording, model=model, keep_every=2)
    gains_db = []
    for x_m, z_m in points_m:
        near = np.hypot(full.x_m - x_m, full.z_m - z_m) < 0.7e-3
        actual, expected = half.envelope[0] * near, full.envelope[0] * near
        assert actual.max(axis=0).argmax() == expected.max(axis=0).argmax()
        gains_db.append(20 * np.log10(actual.max() / expected.max()))
    assert [min(gains_db), max(gains_db)] == pytest.approx([-0.2, 3.6], abs=0.1)


def test_unsupported_recording_error_gives_training_command(model, cyst):
    with pytest.raises(df.InputError, match=r"transmit is 16, not 1 to 8.*keep_every=16$"):
        reconstruct_on_paper_grid(cyst, model=model, keep_every=16)
    coarse = dataclasses.replace(cyst.acquisition, center_frequency_hz=14e6, sound_speed_m_s=1e3)
    coarse = dataclasses.replace(coarse, modulation_frequency_hz=14e6)
    with pytest.raises(df.InputError, match=r"pitch in wavelengths is 4.2, not.*--config adapt"):
        df.Reconstructor(dataclasses.replace(cyst, acquisition=coarse), model=model)


def test_adaptation_supports_a_rejected_recording(tmp_path, capsys):
    scanner = df.load_config(TINY_CONFIG).data.cohort.scanner
    speckle = phantoms.create_cyst_phantom((0.0, 0.0), 0.0, seed=3)
    write_uff(simulate(scanner, speckle), tmp_path / "scan.uff")
    reconstruct = ("reconstruct", tmp_path / "scan.uff", "--keep-every", 12, "--out")
    message = capture_error(capsys, *reconstruct, tmp_path / "a.npz", "--model", "builtin")
    command = message.partition("deepformer ")[2].replace("NEW_RUN", str(tmp_path / "run")).split()
    run_command(*command, "train.steps=100", "train.batch_size=1", "train.crop=[32,16]")
    history = json.loads((tmp_path / "run/history.json").read_text())
    assert history[-1]["ssim"] > history[0]["ssim"] + 0.01
    kernels = (
        df.load_model(name).variables["params"]["blend"]["Dense_0"]["kernel"].ravel()
        for name in ("builtin", tmp_path / "run")
    )
    assert np.corrcoef(*kernels)[0, 1] > 0.9
    run_command(*reconstruct, tmp_path / "a.npz", "--model", tmp_path / "run")


@pytest.mark.parametrize("fraction", [0.5, 0.75])
def test_pooling_is_the_triangular_weighted_mean_for_any_mask(fraction):
    rng = np.random.default_rng(0)
    valid = rng.random((40, 9, 30)) < rng.uniform(-0.1, 1.2, (9, 30))
    signal = rng.normal(size=(2, 40, 9, 30, 2)) @ [1, 1j]
    pooling = jax.jit(Pooling.from_mask, static_argnums=1)(valid, fraction)
    pooled = np.stack([jax.jit(Pooling.pool_channels)(pooling, x) for x in signal], axis=1)
    channels, elements, _ = jax.device_get(pooling.aperture)
    position = valid.cumsum(axis=0) * (elements + 1) / (channels + 1)
    knots = np.arange(1, len(pooled) + 1)[:, None, None, None]
    hats = np.maximum(0, 1 - np.abs(position - knots)) * valid * (knots <= elements)
    hats /= np.maximum(hats.sum(axis=1, keepdims=True), 1e-12)
    np.testing.assert_allclose(pooled, np.einsum("ecld,ncld->enld", hats, signal), atol=3e-4)


def test_pooling_accelerator_branch_matches_cpu_branch():
    mask = np.random.default_rng(0).random((40, 9, 30)) < 0.7
    expected = jax.jit(Pooling.from_mask, static_argnums=1)(mask, 0.5)
    with select_accelerator_branches():
        actual = jax.jit(lambda mask: Pooling.from_mask(mask, 0.5))(mask)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-5), actual, expected)


def test_stream_is_right_for_a_reader_that_reuses_its_buffer(cyst):
    buffer = cyst[0].copy()

    def read_frame(index):
        return np.multiply(cyst[0], index + 1, out=buffer)

    reusing = dataclasses.replace(cyst, n_frames=3, read_frame=read_frame)
    peaks = reconstruct_on_paper_grid(reusing, method="das").envelope.max(axis=(1, 2))
    assert peaks / peaks[0] == pytest.approx([1, 2, 3], rel=1e-4)
