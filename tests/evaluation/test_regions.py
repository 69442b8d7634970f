import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.evaluation.comparison.region_metrics import RegionSampler
from deepformer_jax.evaluation.comparison.regions import load_regions

STEP_MM = 0.05
GRID = df.Grid.from_axes(*(1e-3 * np.arange(start, start + 10, STEP_MM) for start in (-5, 5)))
CIRCLE = "center_mm: [0, 10], radius_mm: 2"


@pytest.mark.parametrize(
    ("shape", "area_mm2", "centroid_mm"),
    [
        ({"center_mm": [1, 9], "radius_mm": 2}, 4 * np.pi, [1, 9]),
        ({"center_mm": [1, 9], "radius_mm": 3, "inner_radius_mm": 2}, 5 * np.pi, [1, 9]),
        ({"center_mm": [-1, 9], "size_mm": [2.05, 6.05]}, 2.05 * 6.05, [-1, 9]),
        ({"vertices_mm": [[-3, 6], [3, 6], [3, 12]]}, 18, [1, 8]),
        # Concave, with a collinear vertex, and closed by repeating the first.
        (
            {"vertices_mm": [[-3, 6], [0, 8], [3, 6], [2.9, 6.2], [0, 12], [-3, 6]]},
            12,
            [0, 26 / 3],
        ),
    ],
)
def test_mask_has_the_area_and_centroid_of_its_shape(shape, area_mm2, centroid_mm):
    mask = load_regions({"regions": {"a": shape}}).regions["a"].compute_mask(GRID)
    assert mask.sum() * STEP_MM**2 == pytest.approx(area_mm2, rel=0.03)
    actual_mm = [1e3 * axis_m[mask].mean() for axis_m in (GRID.x_m, GRID.z_m)]
    assert actual_mm == pytest.approx(centroid_mm, abs=STEP_MM)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected one or more entries"),
        ("[1, 2]", "expected a mapping"),
        ("regions: {a: [}", "not valid YAML: line 1"),
        ("region: {}", "unknown key region; did you mean regions"),
        ("regions: {a: 3}", "a is 3; expected keys"),
        ("regions: {a: {centre_mm: [0, 9], radius_mm: 2}}", "regions.a: .*did you mean center_mm"),
        ("regions: {a: {center_mm: [0, 9]}}", "got center_mm; expected"),
        ("regions: {a: {center_mm: [0,5, 9], radius_mm: 2}}", "center_mm: .*at most 2 items"),
        ("points: {a: {center_mm: [0, 9], radius_mm: -1}}", "points.a: radius_mm: .*greater than"),
        (f"regions: {{a: {{{CIRCLE}, inner_radius_mm: 2}}}}", "expected less than radius_mm"),
        (f"regions: {{a: {{{CIRCLE}, background: a}}}}", "expected the name of another region"),
        (f"regions: {{a: {{{CIRCLE}}}}}\npoints: {{a: {{{CIRCLE}}}}}", "the same name"),
        (f"regions: {{1: {{{CIRCLE}}}, '1': {{{CIRCLE}}}}}", 'duplicate key "1"'),
        (f"regions: {{a: {{{CIRCLE}, background: 2}}, 2: {{{CIRCLE}}}}}", "a overlaps its"),
        (
            "regions: {a: {vertices_mm: [[0, 6], [3, 6], [0, 9], [3, 9]]}}",
            r"a: vertices_mm: the edge from \[3, 6\] to \[0, 9\] crosses .* \[3, 9\] to \[0, 6",
        ),
        ("regions: {a: {center_mm: [0, 0.01], radius_mm: 0.002}}", "outside the linear image"),
        ("regions: {a: {center_mm: [4, 10], radius_mm: 2}}", r"a reaches \[6, 10\] mm"),
        ("regions: {a: {center_mm: [0, 10], radius_mm: 0.002}}", "a has 1 pixels"),
        ("points: {a: {center_mm: [0, 10], radius_mm: 0.002}}", "a has 1 pixels"),
    ],
)
def test_invalid_region_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "regions.yaml").write_text(text)
    with pytest.raises(df.InputError, match=message):
        RegionSampler(load_regions(tmp_path / "regions.yaml"), [GRID])


def test_region_names_keep_their_text(tmp_path):
    names = ["1.10", "1.1", "010", "0x1F", "1e3", "true", "null", "~", "2027-01-09", "background"]
    backgrounds = names[1:] + names[:1]
    lines = [
        f"  {name}: {{<<: *circle, background: {background}}}"
        for name, background in zip(names, backgrounds, strict=True)
    ]
    path = tmp_path / "regions.yaml"
    path.write_text("\n".join([f"points: {{1.50: &circle {{{CIRCLE}}}}}", "regions:", *lines]))
    regions, points = load_regions(path)
    assert (list(regions), list(points)) == (names, ["1.50"])
    assert [region.background for region in regions.values()] == backgrounds
    path.write_text(f"regions: {{a: {{{CIRCLE}, background: null}}}}")
    assert load_regions(path).regions["a"].background is None


def test_region_beside_a_sector_is_refused():
    angle_rad = np.linspace(-0.5, 0.5, 41)
    grid = df.Grid(0 * angle_rad, 0 * angle_rad, angle_rad, np.linspace(0, 0.04, 50))
    load_regions({"points": {"a": {"center_mm": [12, 30], "radius_mm": 1}}}).check_inside(grid)
    with pytest.raises(df.InputError, match="outside the sector image"):
        load_regions({"points": {"a": {"center_mm": [12, 10], "radius_mm": 1}}}).check_inside(grid)


def test_region_whose_edge_crosses_the_first_arc_is_refused():
    """Its corners are 20.6 mm or more from the apex, and its top edge's midpoint only 19 mm."""
    angle_rad = np.linspace(-0.5, 0.5, 41)
    grid = df.Grid(0 * angle_rad, 0 * angle_rad, angle_rad, np.linspace(0.02, 0.04, 50))
    region_set = load_regions({"regions": {"a": {"center_mm": [0, 24], "size_mm": [16, 10]}}})
    with pytest.raises(df.InputError, match=r"a reaches \[0, 19\] mm"):
        region_set.check_inside(grid)
