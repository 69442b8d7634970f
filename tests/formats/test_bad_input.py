"""Every invalid file raises a single-line error that names the file."""

import io
import json
import lzma
import random
import re

import h5py
import numpy as np
import pytest

from deepformer_jax import InputError, cli, open_recording
from deepformer_jax.formats.describe import describe_recording
from tests.formats import matlab_files
from tests.formats.bare_files import CONTAINERS, write_container, write_sidecar
from tests.formats.point_files import (
    create_plane_wave_echoes,
    write_legacy,
    write_picmus,
    write_supra,
    write_uff,
    write_zea,
)
from tests.formats.verasonics_files import create_workspace

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
RF = create_plane_wave_echoes().real.astype(np.float32)


@pytest.fixture
def capture_inspect_error(capsys):
    def capture_line(path):
        with pytest.raises(SystemExit, match="1"):
            cli.main(["inspect", str(path)])
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith(f"error: {path}: ")
        return line

    return capture_line


def test_truncated_and_empty_files_are_rejected(tmp_path, capture_inspect_error):
    paths = [
        write_sidecar(write_container(tmp_path, container, {"rf": RF})) for container in CONTAINERS
    ]
    paths += [write_picmus(tmp_path / "a.h5"), write_legacy(tmp_path / "b.h5", "plane", None)]
    paths += [matlab_files.save_variables(tmp_path / "c.mat", create_workspace())]
    for path in paths:
        content = path.read_bytes()
        for byte_count in (5, 100, 140, len(content) // 2, len(content) - 9):
            path.write_bytes(content[:byte_count])
            assert re.search(
                "truncated|incomplete", capture_inspect_error(path).rpartition(path.name)[2]
            )
        path.write_bytes(b"")
        assert capture_inspect_error(path).endswith("the file is empty")


@pytest.mark.parametrize("error_type", [ValueError, KeyError, ZeroDivisionError])
def test_bug_in_a_reader_is_not_reported_as_damage(tmp_path, monkeypatch, error_type):
    def raise_error(*arguments):
        raise error_type("bug")

    monkeypatch.setattr("deepformer_jax.formats.zea.split_sequence", raise_error)
    with pytest.raises(error_type) as caught:
        open_recording(write_zea(tmp_path / "a.h5"))
    assert not isinstance(caught.value, InputError)


def test_missing_sidecar_is_named(tmp_path):
    with pytest.raises(InputError, match=r"scan\.npy: .*scan\.yaml is missing"):
        open_recording(write_container(tmp_path, "npy", {"rf": RF}))


def test_beamformed_images_are_rejected(tmp_path, capture_inspect_error):
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    np.savez(tmp_path / "out.npz", envelope=RF, bmode=RF)
    contents = {
        "zea.h5": ["tracks/track_0/data/image/values"],
        "legacy.h5": ["data/image_sc", "scan/n_tx"],
        "picmus.h5": ["US/US_DATASET0000/data/real", "US/US_DATASET0000/scan/x_axis"],
    }
    for name, arrays in contents.items():
        with h5py.File(tmp_path / name, "w") as file:
            file.update(dict.fromkeys(arrays, RF))
    with h5py.File(tmp_path / "a.uff", "w") as file:
        file.create_group("b_data").attrs["class"] = "uff.beamformed_data"
    for path in list(tmp_path.iterdir()):
        assert "a beamformed image" in capture_inspect_error(path)

    envelope = np.abs(create_plane_wave_echoes()) + np.random.default_rng(0).rayleigh(size=RF.shape)
    for image in (envelope, 20 * np.log10(envelope / envelope.max())):
        assert "a beamformed image" in capture_inspect_error(
            write_sidecar(write_container(tmp_path, "npy", {"rf": image}))
        )
    unsigned = (RF + 2048).astype(np.uint16)
    np.testing.assert_array_equal(
        open_recording(write_container(tmp_path, "npy", {"rf": unsigned}))[0], unsigned
    )


def test_nan_samples_are_rejected(tmp_path):
    path = write_sidecar(write_container(tmp_path, "npy", {"rf": np.where(RF > 900, np.nan, RF)}))
    with pytest.raises(InputError, match=r"scan\.npy: frame 0 has NaN"):
        open_recording(path)[0]


def test_oversized_headers_are_rejected(tmp_path, capture_inspect_error):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (3, 32, 10**11)}
    np.lib.format.write_array_header_1_0(header, fields)
    (tmp_path / "scan.npy").write_bytes(header.getvalue())
    assert "takes 38400000000000 bytes" in capture_inspect_error(
        write_sidecar(tmp_path / "scan.npy")
    )
    for shape, message in [
        ((1, 3, 32, 10**11), "size of a frame"),
        ((1, 10**7, 32, 1), "traces"),
        ((10**11, 3, 32, 512), "100000000000 frames"),
        ((10**6, 3, 32, 4096), "too many for its"),
    ]:
        with h5py.File(tmp_path / "scan.h5", "w") as file:
            file.create_dataset("rf", shape, "f4", chunks=(1, 1, 32, 1))
        path = write_sidecar(tmp_path / "scan.h5", axes=["frame", "transmit", "channel", "sample"])
        assert message in capture_inspect_error(path)


def test_pickle_is_not_loaded(tmp_path, capture_inspect_error):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    for container in ("npy", "npz", "packed.npz"):
        capture_inspect_error(
            write_sidecar(write_container(tmp_path, container, {"rf": np.array([Marker()])}))
        )
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("storage", ["link", "virtual", "external"])
@pytest.mark.parametrize("suffix", [".h5", ".mat"])
def test_hdf5_external_data_is_rejected(tmp_path, capture_inspect_error, storage, suffix):
    other, path = write_container(tmp_path, "h5", {"rf": RF}), tmp_path / f"outer{suffix}"
    RF.tofile(tmp_path / "other.bin")
    with h5py.File(path, "w") as file:
        if storage == "link":
            file["rf"] = h5py.ExternalLink(other, "/rf")
        elif storage == "virtual":
            layout = h5py.VirtualLayout(RF.shape, RF.dtype)
            layout[:] = h5py.VirtualSource(other, "rf", RF.shape)
            file.create_virtual_dataset("rf", layout)
        else:
            file.create_dataset("rf", RF.shape, RF.dtype, external=tmp_path / "other.bin")
        if by_reference := suffix == ".mat" and storage != "link":
            file.create_dataset("cell", data=[[file["rf"].ref]], dtype=h5py.ref_dtype)
    write_sidecar(path, array="cell/1" if by_reference else "rf")
    assert re.search("is a link|in another file", capture_inspect_error(path))


def test_optional_field_link_is_rejected(tmp_path, capture_inspect_error):
    with h5py.File(write_uff(tmp_path / "a.uff", pulse=False), "r+") as file:
        file["channel_data/pulse"] = h5py.ExternalLink(write_zea(tmp_path / "b.h5"), "/probe")
    assert "pulse is a link" in capture_inspect_error(tmp_path / "a.uff")


def test_matlab_object_is_skipped(tmp_path):
    def encode_element(data_type, data):
        return np.uint32([data_type, len(data)]).tobytes() + data + bytes(-len(data) % 8)

    path = write_sidecar(write_container(tmp_path, "7.mat", {"rf": RF}))
    names = b"".join(encode_element(1, name) for name in (b"figure", b"MCOS", b"matlab.ui.Figure"))
    handle, content = (
        encode_element(14, encode_element(6, np.uint32([17, 0]).tobytes()) + names),
        path.read_bytes(),
    )
    path.write_bytes(content[:128] + handle + content[128:])
    np.testing.assert_array_equal(open_recording(path)[0], RF)


def test_xz_stream_is_decompressed_once(tmp_path, monkeypatch):
    expected = list(open_recording(write_supra(tmp_path, "scan.mock", False)))
    raw = tmp_path / "scan_0.raw"
    raw.with_suffix(".raw.xz").write_bytes(lzma.compress(raw.read_bytes() * 3, preset=0))
    recording, streams = open_recording(raw.with_suffix(".raw.xz")), []
    decompressor = lzma.LZMADecompressor
    monkeypatch.setattr(
        lzma, "LZMADecompressor", lambda **options: streams.append(1) or decompressor(**options)
    )
    np.testing.assert_array_equal(list(recording), expected * 3)
    assert len(streams) <= 1


TOKENS = [
    *("0", "-1", "1", "2", "0.5", "31", "1e9", "1e308", "-1e308", "1e-320", "9" * 30, "9" * 400),
    *("nan", ".nan", ".inf", "NaN", "Infinity", "null", "true", "é", "2001-01-01", "", "\n", "\t"),
    *("[]", "{}", "[[1]]", '""', '"a\\nb"', "*a", "&a", "!!set", "!!bool", "!!timestamp", "\0"),
    *(":", ",", "[", "{", "}", '"', "- " * 600, "{frame}", "rf", "rf[9]", "rf[:, 0]"),
]


def mutate_text(text, generator):
    """Replace one or two tokens, with a bias towards the numbers in the header."""
    tokens = re.split(r"([^\s,:\[\]{}]+)", text)
    number_indices = [index for index, word in enumerate(tokens) if word[-1:].isdigit()]
    for _ in range(generator.randint(1, 2)):
        index = generator.choice(
            generator.choice([number_indices[:14], number_indices, range(len(tokens))])
        )
        tokens[index] = generator.choice([*TOKENS, tokens[generator.choice(number_indices)]])
    return "".join(tokens)


def fuzz_metadata(path, text_file, seeds):
    """Assert that each mutation gives a single-line error or a consistent, finite recording."""
    text, opened_count = text_file.read_text(), 0
    for seed in seeds:
        text_file.write_text(mutate_text(text, random.Random(seed)))
        try:
            recording = open_recording(path)
            frame = recording[-1]
        except InputError as error:
            message = str(error)
        else:
            assert frame.shape == recording.acquisition.shape, seed
            json.dumps(describe_recording(recording), allow_nan=False)
            opened_count += 1
            continue
        assert message.startswith(f"{path}: "), seed
        assert len(message.splitlines()) == 1, seed
    return opened_count


def write_fuzz_target(directory, parser):
    if parser != "yaml":
        return (write_supra(directory, "scan.mock", parser == "json"),) * 2
    transmits = {"kind": "focused", "origin_x_m": {"first": -1e-3, "last": 1e-3}, "focus_m": 0.01}
    transmits |= {"angle_deg": [0, 1, 2], "first_element": 1, "first_sample_s": 1e-6}
    transmits |= {"aperture_m": 2e-3, "time_zero": "first-firing"}
    path = write_sidecar(
        write_container(directory, "npz", {"rf": RF[..., :16]}), transmits=transmits
    )
    return path, path.with_suffix(".yaml")


@pytest.mark.parametrize("parser", ["text", "json", "yaml"])
def test_fuzzed_metadata_is_rejected_or_consistent(tmp_path, parser):
    assert 0 < fuzz_metadata(*write_fuzz_target(tmp_path, parser), range(100)) < 100


@pytest.mark.parametrize(
    ("write", "name", "message"),
    [
        (write_zea, "tracks", "expected a group"),
        (write_zea, "tracks/track_0/scan", "expected a group"),
        (write_zea, "tracks/track_0/scan/t0_delays", "t0_delays has shape ()"),
        (write_zea, "tracks/track_0/scan/waveforms_two_way", "waveforms_two_way has shape ()"),
        (write_uff, "channel_data/sequence", "expected a group"),
        (write_picmus, "US/US_DATASET0000", "expected a group"),
    ],
)
def test_unexpected_scalar_is_rejected(tmp_path, write, name, message):
    with h5py.File(write(tmp_path / "scan.h5"), "r+") as file:
        file.pop(name, None)
        file[name] = 1.0
    with pytest.raises(InputError, match=re.escape(message)):
        open_recording(tmp_path / "scan.h5")


def test_hdf5_type_without_numpy_equivalent_is_rejected(tmp_path):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        h5py.h5d.create(file.id, b"rf", h5py.h5t.UNIX_D32LE, h5py.h5s.create_simple(RF.shape))
    with pytest.raises(InputError, match="rf has a damaged or unsupported data type"):
        open_recording(write_sidecar(tmp_path / "scan.h5"))


def test_non_utf8_wave_name_is_rejected(tmp_path):
    with h5py.File(write_uff(tmp_path / "scan.uff"), "r+") as file:
        file["channel_data/sequence"].create_group(b"\xff")
    with pytest.raises(InputError, match="is not UTF-8"):
        open_recording(tmp_path / "scan.uff")


def test_npy_header_with_non_string_key_is_rejected(tmp_path):
    path = write_sidecar(write_container(tmp_path, "npy", {"rf": RF}))
    path.write_bytes(path.read_bytes().replace(b"'descr'", b"1234567", 1))
    with pytest.raises(InputError, match="is damaged"):
        open_recording(path)


@pytest.mark.parametrize(
    ("key", "value"),
    [("numSamples", 512.5), ("rxScanlines", 1), ("samplingFrequency", [])],
)
def test_supra_json_value_of_wrong_type_is_rejected(tmp_path, key, value):
    path = write_supra(tmp_path, "scan.json", True)
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: value}))
    with pytest.raises(InputError, match=f"{key} has type"):
        open_recording(path)
