from pathlib import Path

import pytest

from deepformer_jax import InputError, load_config
from deepformer_jax.workflows.config import Config, flatten_settings

ROOT = Path(__file__).parents[2]


def test_paper_preset_matches_published_settings():
    config = load_config("paper")
    assert config == load_config(ROOT / "configs/paper.yaml")
    train, scanner = config.train, config.data.cohort.scanner
    assert (train.learning_rate, train.momentum, train.ms_ssim_weight) == (0.01, 0.9, 0.84)
    assert (config.model.filters, config.subsampling.keep_every) == (64, 2)
    assert scanner.create_acquisition().shape[:2] == (128, 64)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.setps=3", "unknown key train.setps; did you mean train.steps?"),
        ("trian.steps=3", "unknown key trian; did you mean train?"),
        ("model.learning_rate=1", "did you mean train.learning_rate?"),
        ("train.steps=0", "train.steps: Input should be greater than or equal to 1"),
        ("train.learning_rate=.nan", "train.learning_rate"),
        ("train.steps=1:30", "train.steps: Input should be a valid integer"),
        ("train.steps=!!bool x", "not valid YAML"),
        ("train.steps", "expected KEY=VALUE"),
        ("train.crop=[1, 2", "not valid YAML"),
        ("data.cohort.scanner.channels=500", "cannot exceed elements"),
    ],
)
def test_invalid_override_raises_single_line_error(override, message):
    with pytest.raises(InputError) as error_info:
        load_config("quick", [override])
    assert message in str(error_info.value)
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_accepts_common_encodings_and_crlf(tmp_path, encoding):
    text = (
        "# naïve\r\nmodel:\r\n  # filters: 3\r\ntrain:\r\n  learning_rate: 1e-3\r\n  steps: 2e4\r\n"
    )
    (tmp_path / "config.yml").write_text(text, encoding, newline="")
    expected = load_config(None, ["train.learning_rate=0.001", "train.steps=20000"])
    assert load_config(tmp_path / "config.yml") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {steps: 2}\ntrain: {seed: 1}", 'line 2: .*duplicate key "train"'),
        ("- a", "keys and values"),
        ("", "keys and values"),
    ],
)
def test_invalid_yaml_structure_is_rejected(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "config.yaml")


@pytest.mark.parametrize("text", ["010", "'010'", "1e1", "0o12"])
def test_integers_follow_yaml_1_2(text):
    assert load_config(None, [f"train.steps={text}"]).train.steps == 10


def test_unknown_preset_error_lists_presets():
    with pytest.raises(InputError, match="paper, quick"):
        load_config("quik")


def test_reference_page_lists_every_key():
    page = max(
        map(Path.read_text, ROOT.glob("docs/*.md")), key=lambda text: text.count("| `train.")
    )
    keys = flatten_settings(Config())
    assert [
        key for key in keys if f"`{key.removeprefix('data.cohort.scanner.')}`" not in page
    ] == []
