"""YAML 1.2 scalars, quoted numbers and MATLAB ranges in a sidecar."""

import re

import numpy as np
import pytest

from deepformer_jax import InputError, open_recording

TEMPLATE = """\
axes: [transmit, channel, sample]
sampling_frequency_hz: "25e6"
center_frequency_hz: '5000000'
probe: {{elements: "4", pitch_m: "0.3e-3"}}
transmits:
  kind: plane-wave
  angle_deg: {}
"""


def read_angles_deg(directory, text, encoding="utf-8"):
    np.save(directory / "scan.npy", np.zeros((3, 4, 8)))
    (directory / "scan.yaml").write_text(TEMPLATE.format(text), encoding, newline="\r\n")
    return np.degrees(open_recording(directory / "scan.npy").acquisition.transmits.angle_rad)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    ["[-010, 0, 010]", "['-010', 0, \"1e1\"]", "{first: '-10', last: 1e1}", "[-.1e2, 0, +10.]"],
)
def test_number_spellings_are_equivalent(tmp_path, text, encoding):
    np.testing.assert_allclose(read_angles_deg(tmp_path, text, encoding), [-10, 0, 10])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-1:1", "{first: -1, last: 1}"),
        ("[-1:1]", "{first: -1, last: 1}"),
        ("[-1 : 1]", "{first: A, last: B}"),
        ("-16:2:16", "{first: -16, last: 16}"),
        ("0:0.1:0.35", "{first: 0, last: 0.3}"),
        ("(-1:1)*pi/180", "{first: A, last: B}"),
        ("[-1 0 1]", "expected a number, a list"),
        ("'nan'", "expected a number"),
        ("0\n  angle_deg: 1", 'duplicate key "angle_deg"'),
    ],
)
def test_invalid_value_shows_the_supported_form(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_angles_deg(tmp_path, text)
