"""The region file of `compare`: areas and point targets, in the millimetres of a figure's axes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import matplotlib.path
import numpy as np
import pydantic
from jaxtyping import Bool
from pydantic import Field
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from deepformer_jax._utils import yaml_settings
from deepformer_jax._utils.errors import InputError, add_error_context, require_type
from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.acquisition.rays import locate_points
from deepformer_jax.evaluation.comparison.outlines import (
    Outline,
    check_edge_crossings,
    create_circle,
    subdivide_edges,
)

EDGE_TOLERANCE_M = 0.05e-3
"""So that an image's limit can be typed with one decimal in millimetres."""
YAML_TAG_PREFIX = "tag:yaml.org,2002:"
SHAPE_KEYS = (
    {"center_mm", "radius_mm"},
    {"center_mm", "radius_mm", "inner_radius_mm"},
    {"center_mm", "size_mm"},
    {"vertices_mm"},
)

Coordinate = Annotated[float, Field(ge=-1e4, le=1e4)]
Length = Annotated[float, Field(gt=0, le=1e4)]
Name = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]


class PointTarget(Settings):
    """The brightest pixel within a circle."""

    center_mm: tuple[Coordinate, Coordinate]
    radius_mm: Length


class Region(Settings):
    """A circle, ring, rectangle or polygon, and the name of the region to contrast it with."""

    center_mm: tuple[Coordinate, Coordinate] | None = None
    radius_mm: Length | None = None
    inner_radius_mm: Length | None = None
    size_mm: tuple[Length, Length] | None = None
    vertices_mm: tuple[tuple[Coordinate, Coordinate], ...] | None = Field(None, min_length=3)
    background: Name | None = None

    def check_shape(self) -> None:
        keys = self.model_dump(exclude_none=True, exclude={"background"})
        if set(keys) not in SHAPE_KEYS:
            raise InputError(
                f"got {', '.join(keys) or 'no shape'}; expected center_mm with radius_mm (and "
                "inner_radius_mm for a ring), center_mm with size_mm, or vertices_mm"
            )
        if self.inner_radius_mm and self.inner_radius_mm >= keys["radius_mm"]:
            raise InputError(
                f"inner_radius_mm is {self.inner_radius_mm:g}; "
                f"expected less than radius_mm, {self.radius_mm:g}"
            )
        if self.vertices_mm:
            check_edge_crossings(np.array(self.vertices_mm))

    def create_outlines(self) -> list[Outline]:
        """Return the outer boundary, and then a ring's inner one."""
        if self.vertices_mm:
            return [np.array(self.vertices_mm)]
        if self.size_mm:
            corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
            return [np.array(self.center_mm) + corners * self.size_mm / 2]
        radii_mm = filter(None, (self.radius_mm, self.inner_radius_mm))
        return [create_circle(self.center_mm, radius_mm) for radius_mm in radii_mm]

    def compute_mask(self, grid: Grid) -> Bool[np.ndarray, "depth line"]:
        outlines, x_mm, z_mm = self.create_outlines(), 1e3 * grid.x_m, 1e3 * grid.z_m
        (left, top), (right, bottom) = outlines[0].min(axis=0), outlines[0].max(axis=0)
        mask = (left <= x_mm) & (x_mm <= right) & (top <= z_mm) & (z_mm <= bottom)
        pixels_mm = np.column_stack([x_mm[mask], z_mm[mask]])
        mask[mask] = np.logical_xor.reduce(
            [matplotlib.path.Path(outline).contains_points(pixels_mm) for outline in outlines]
        )
        return mask


class _Sections(Settings):
    """Entries are validated one at a time, so that an unknown key gets the right suggestion."""

    regions: dict[Name, Any] | None = None
    points: dict[Name, Any] | None = None

    @pydantic.field_validator("regions", "points", mode="before")
    @classmethod
    def _check_entries(cls, entries: object) -> object:
        if not isinstance(entries, Mapping):
            return entries
        if len(set(map(str, entries))) < len(entries):
            raise ValueError("two entries have the same name, as a number and as a string")
        for name, entry in entries.items():
            if not isinstance(entry, Mapping):
                raise ValueError(f"{name} is {entry!r}; expected keys such as center_mm: [0, 20]")
        return entries


class RegionSet(NamedTuple):
    regions: dict[str, Region]
    points: dict[str, PointTarget]

    def get_areas(self) -> dict[str, Region]:
        """Return the regions, and the circle that each point is searched in."""
        return self.regions | {
            name: Region(**point.model_dump()) for name, point in self.points.items()
        }

    def list_outlines(self) -> list[tuple[str, list[Outline]]]:
        return [(name, area.create_outlines()) for name, area in self.get_areas().items()]

    def check_inside(self, grid: Grid) -> None:
        """Raise `InputError` unless `grid` covers each region, and each point's centre."""
        vertices_mm = {
            name: subdivide_edges(region.create_outlines()[0])
            for name, region in self.regions.items()
        }
        vertices_mm |= {name: np.array([point.center_mm]) for name, point in self.points.items()}
        for name, vertices in vertices_mm.items():
            depth_m, line = locate_points(grid, *(1e-3 * vertices.T))
            depth_excess_m = np.abs(depth_m - np.clip(depth_m, *grid.depth_m[[0, -1]]))
            line_excess = np.abs(line - np.clip(line, 0, grid.shape[1] - 1))
            excess_m = np.maximum(depth_excess_m, line_excess * np.median(grid.line_step_m))
            if excess_m.max() > EDGE_TOLERANCE_M:
                x_mm, z_mm = vertices[excess_m.argmax()]
                raise InputError(
                    f"{name} reaches [{x_mm:.4g}, {z_mm:.4g}] mm, outside the {grid.scan} image, "
                    f"whose x spans {1e3 * grid.x_m.min():.1f} to {1e3 * grid.x_m.max():.1f} mm "
                    f"and z {1e3 * grid.z_m.min():.1f} to {1e3 * grid.z_m.max():.1f} mm"
                )


def load_regions(source: Any) -> RegionSet:
    """Return the regions of a YAML file, or of a mapping with the same keys."""
    require_type("regions", source, str, os.PathLike, Mapping)
    if isinstance(source, Mapping):
        return _validate_regions(source)
    with add_error_context(source):
        if not Path(source).is_file():
            raise InputError("no such file")
        return _validate_regions(
            yaml_settings.parse(Path(source).read_bytes(), retag_nodes=_tag_names_as_strings)
        )


def _tag_names_as_strings(root: Node) -> None:
    """Keep keys and `background` values as typed: YAML reads 1.10 as 1.1, and true as a boolean."""
    entries = [entry for entry in _list_entries(root) if isinstance(entry[0], ScalarNode)]
    keys = {key.value for key, _ in entries}
    for key, value in entries:
        if key.tag != f"{YAML_TAG_PREFIX}merge":
            key.tag = f"{YAML_TAG_PREFIX}str"
        is_name = key.value == "background" and isinstance(value, ScalarNode)
        # `background: null` means none, unless a region has that name.
        if is_name and (value.tag != f"{YAML_TAG_PREFIX}null" or value.value in keys):
            value.tag = f"{YAML_TAG_PREFIX}str"


def _list_entries(node: Node) -> list[tuple[Node, Node]]:
    """Return the keys and values of a mapping, and of the mappings nested in it."""
    entries = node.value if isinstance(node, MappingNode) else []
    return [*entries, *(entry for _, value in entries for entry in _list_entries(value))]


def _validate_regions(tree: object) -> RegionSet:
    if not isinstance(tree, Mapping | None):
        raise InputError(
            f"got a {type(tree).__name__}; expected a mapping with the keys regions or points"
        )
    sections, region_set = yaml_settings.validate(_Sections, tree), RegionSet({}, {})
    for name, entry in (sections.regions or {}).items():
        with add_error_context(f"regions.{name}"):
            region_set.regions[name] = yaml_settings.validate(Region, entry)
            region_set.regions[name].check_shape()
    for name, entry in (sections.points or {}).items():
        with add_error_context(f"points.{name}"):
            region_set.points[name] = yaml_settings.validate(PointTarget, entry)
            if name in region_set.regions:
                raise InputError("a region has the same name")
    if not any(region_set):
        raise InputError("expected one or more entries under regions or points")
    for name, region in region_set.regions.items():
        other_names = [other for other in region_set.regions if other != name]
        if region.background not in (None, *other_names):
            raise InputError(
                f"regions.{name}: background is {region.background!r}; expected the name of "
                f"another region ({', '.join(other_names) or 'there is none'})"
            )
    return region_set
