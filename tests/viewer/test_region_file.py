import pytest

import deepformer_jax as df
from deepformer_jax.evaluation.comparison.regions import load_regions
from deepformer_jax.viewer.region_file import RegionFiles

CIRCLE = {"center_mm": [0, 5], "radius_mm": 1}


@pytest.mark.parametrize("name", ["1.10", "null", "a: b # c", "囊肿", "<<"])
def test_saved_names_stay_text(tmp_path, name):
    region_set = load_regions({"regions": {"inner": CIRCLE | {"background": name}, name: CIRCLE}})
    RegionFiles().save_regions(tmp_path / "regions.yaml", region_set)
    assert load_regions(tmp_path / "regions.yaml") == region_set


@pytest.mark.parametrize("name", ["cyst #1", "Ann's cyst #1"])
def test_number_sign_in_a_name_does_not_become_a_comment(tmp_path, name):
    path, files, texts = tmp_path / "regions.yaml", RegionFiles(), []
    for _ in range(2):
        files.save_regions(path, load_regions({"regions": {name: CIRCLE}}))
        texts.append(path.read_text())
    assert texts[0] == texts[1]


def test_only_loaded_content_is_replaced_and_its_comments_are_kept(tmp_path):
    path, files = tmp_path / "regions.yaml", RegionFiles()
    path.write_text(text := "points:\n  wire: {center_mm: [1, 9], radius_mm: 2}  # nylon\n")
    region_set = load_regions({"regions": {"cyst": CIRCLE}})
    with pytest.raises(df.InputError, match="has content that this page did not load"):
        files.save_regions(path, region_set)
    assert path.read_text() == text
    files.load_regions(path)
    for _ in range(2):
        files.save_regions(path, region_set)
    assert load_regions(path) == region_set
    assert path.read_text().count("# nylon") == 1
    path.write_text(text)  # by an editor, or another tab
    with pytest.raises(df.InputError, match="did not load"):
        files.save_regions(path, region_set)
