import dataclasses

import pytest
from matplotlib.figure import Figure

from deepformer_jax._utils import files
from deepformer_jax.evaluation.comparison.region_metrics import COLUMNS
from deepformer_jax.evaluation.comparison.result import Comparison

UNMEASURED = Comparison({}, [], None, ())
MEASURED = dataclasses.replace(UNMEASURED, metrics=[dict.fromkeys(COLUMNS, 1.0)])


@pytest.fixture(autouse=True)
def use_blank_figure(monkeypatch):
    monkeypatch.setattr(Comparison, "plot_figure", lambda _: Figure((0.1, 0.1)))


def test_figure_without_metrics_deletes_only_an_earlier_table(tmp_path):
    figure_path, table_path = MEASURED.save(tmp_path / "a.png")
    table = table_path.read_text()
    assert UNMEASURED.save(figure_path) == [figure_path]
    assert list(tmp_path.iterdir()) == [figure_path]
    for text in ("subject,age\n", table.replace("\n", ",notes\n")):
        table_path.write_text(text)
        UNMEASURED.save(figure_path)
        assert table_path.read_text() == text


def test_failure_to_write_the_table_keeps_the_earlier_figure(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(files, "write_text", raise_disk_full)
    (tmp_path / "a.png").write_bytes(b"earlier")
    with pytest.raises(OSError, match="No space left"):
        MEASURED.save(tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes() == b"earlier"
