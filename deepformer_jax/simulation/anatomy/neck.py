"""The lower neck. x points laterally (transverse) or caudally (longitudinal)."""

import numpy as np

from deepformer_jax.simulation.anatomy import tissues
from deepformer_jax.simulation.anatomy.canvas import Canvas, Field, blend_shapes
from deepformer_jax.simulation.anatomy.structures import (
    create_slab,
    paint_artery,
    paint_bone,
    paint_sheathed,
    paint_surface,
    paint_vein,
)
from deepformer_jax.simulation.anatomy.subject import Subject


def _compute_fascia_depth_mm(subject: Subject) -> float:
    return subject.skin_mm + subject.neck_fat_mm


def _draw_sternomastoid_mm(canvas: Canvas, subject: Subject) -> float:
    return subject.muscle_scale * canvas.draw_parameter(6.3, 7.7)


def _draw_carotid_radius_mm(canvas: Canvas, subject: Subject) -> float:
    return subject.carotid_radius_mm * canvas.draw_parameter(0.95, 1.05)


def _paint_thyroid(
    canvas: Canvas, subject: Subject, gland: Field, center_mm: tuple[float, float]
) -> None:
    """Paint parenchyma in its capsule, with a few small vessels and the subject's nodules."""

    def draw_inclusion(radius_mm: float, max_offset_mm: float) -> Field:
        x_mm = center_mm[0] + max_offset_mm * canvas.random.uniform(-1, 1)
        z_mm = center_mm[1] + max_offset_mm * canvas.random.uniform(-0.7, 0.7)
        ellipse = canvas.create_ellipse((x_mm, z_mm), (1.25 * radius_mm, radius_mm))
        return np.maximum(ellipse, gland + 0.5)

    canvas.fill_shape(gland, tissues.gland)
    for _ in range(3):
        canvas.fill_shape(
            draw_inclusion(canvas.draw_parameter(0.1, 0.55), 8.0),
            tissues.create_mottled_tissue(-16.0, 1.0, (1.0, 1.0)),
        )
    for _ in range(subject.nodule_count):
        nodule = draw_inclusion(
            canvas.random.uniform(1.5, 4.0) * canvas.draw_parameter(0.6, 1.0), 3.5
        )
        cystic, hypoechoic, hyperechoic = -30.0, -7.0, 2.0
        level_db = float(canvas.random.choice([cystic, hypoechoic, hypoechoic, hyperechoic]))
        canvas.fill_shape(
            nodule - 0.35, tissues.create_mottled_tissue(min(level_db, -9.0), 2.0, (2.0, 2.0))
        )  # halo
        canvas.fill_shape(nodule, tissues.create_mottled_tissue(level_db, 2.5, (1.0, 0.7)))
    canvas.paint_boundary(gland, 10.0, 0.35)


def _paint_trachea(canvas: Canvas, trachea: Field) -> None:
    """Paint the hypoechoic cartilage, the air interface, and its reverberations and shadow."""
    canvas.fill_shape(trachea, tissues.cartilage)
    canvas.paint_boundary(trachea, 7.0, 0.3, opaque=True)
    air = trachea + canvas.draw_parameter(1.2, 1.8)
    canvas.fill_shape(air, tissues.create_mottled_tissue(-7.0, 4.0, (4.0, 0.6)))
    canvas.paint_boundary(air, 15.0, 0.55, opaque=True)
    canvas.paint_boundary(air + 2.2, 10.0, 0.5, opaque=True)
    canvas.add_posterior_gain(air + 0.2, -30.0, over_mm=7.0)


def _paint_prevertebral(canvas: Canvas, subject: Subject, x_mm: float, z_mm: float) -> None:
    """Paint longus colli, the scalenes and a vertebra, posterior to (`x_mm`, `z_mm`)."""
    muscle = tissues.create_transverse_muscle(subject.muscle_db + 1)
    canvas.fill_shape(-canvas.create_region_above(z_mm + 9, ripple_mm=1.2), muscle)
    scalene = canvas.create_ellipse(
        (x_mm + 16, z_mm + canvas.draw_parameter(2.0, 4.0)), (11.0, 5.5), slope=-0.2
    )
    paint_sheathed(canvas, scalene, muscle)
    longus = canvas.create_ellipse(
        (x_mm - 5, z_mm + 6.5), (9.0, canvas.draw_parameter(3.3, 4.5)), slope=0.15
    )
    paint_sheathed(canvas, longus, muscle)
    body = canvas.create_ellipse((x_mm - 22, z_mm + 19), (15.0, 10.0))
    process = canvas.create_ellipse(
        (x_mm + canvas.draw_parameter(-3.0, 1.0), z_mm + 16), (11.0, 4.0)
    )
    paint_bone(canvas, blend_shapes(body, process, 3.0))


def _paint_transverse_section(canvas: Canvas, subject: Subject, carotid_x_mm: float) -> None:
    """Paint the cross-section of one side, from the trachea to the scalenes."""
    fascia_mm, sternomastoid_mm = (
        _compute_fascia_depth_mm(subject),
        _draw_sternomastoid_mm(canvas, subject),
    )
    radius_mm = _draw_carotid_radius_mm(canvas, subject)
    carotid_z_mm = fascia_mm + sternomastoid_mm + radius_mm + canvas.draw_parameter(1.5, 2.3)
    lobe_mm = 8 * subject.thyroid_scale * canvas.draw_parameter(0.88, 1.08)
    lobe_center_mm = (carotid_x_mm - radius_mm - lobe_mm + 0.5, fascia_mm + 6 + lobe_mm)
    midline_mm = lobe_center_mm[0] - lobe_mm - 7.5

    carotid = canvas.create_ellipse((carotid_x_mm, carotid_z_mm), (radius_mm, 0.96 * radius_mm))
    sheath = carotid - subject.intima_media_mm - 0.7
    trachea = canvas.create_ellipse((midline_mm, fascia_mm + 16), (9.0, 9.0))
    isthmus = canvas.create_ellipse((midline_mm + 2, fascia_mm + 7.8), (12.0, 3.2), slope=0.1)
    gland = blend_shapes(
        canvas.create_ellipse(lobe_center_mm, (lobe_mm + 1, lobe_mm)), isthmus, 4.0
    )
    gland = -blend_shapes(-gland, np.minimum(trachea - 0.4, sheath), 1.5)
    sternomastoid = canvas.create_ellipse(
        (carotid_x_mm + canvas.draw_parameter(6.0, 10.0), fascia_mm + 0.48 * sternomastoid_mm),
        (20.0, 0.54 * sternomastoid_mm),
    )
    straps = canvas.create_ellipse((midline_mm + 15, fascia_mm + 4), (17.0, 5.5), slope=0.18)
    straps = -blend_shapes(-straps, np.minimum(gland, np.minimum(sternomastoid, sheath)) - 0.4, 1.0)
    jugular_mm = subject.jugular_height_mm * canvas.draw_parameter(0.4, 0.6)
    jugular = canvas.create_ellipse(
        (carotid_x_mm + radius_mm + 5, fascia_mm + sternomastoid_mm + jugular_mm + 0.6),
        (4.5 + 0.6 * jugular_mm, jugular_mm),
        slope=canvas.draw_parameter(-0.05, 0.2),
    )
    jugular = -blend_shapes(-jugular, np.minimum(sheath, sternomastoid - 0.5), 1.0)
    vagus = canvas.create_ellipse((carotid_x_mm + radius_mm + 2.6, carotid_z_mm + 2.8), (1.2, 0.9))

    muscle = tissues.create_transverse_muscle(subject.muscle_db - 1)
    canvas.fill_shape(-canvas.create_region_above(0.0), tissues.compute_connective_db)
    _paint_prevertebral(canvas, subject, carotid_x_mm, carotid_z_mm + radius_mm)
    paint_sheathed(canvas, straps, muscle)
    canvas.paint_boundary(
        np.maximum(canvas.create_region_above(fascia_mm + 2.4, slope=0.02), straps), 5.0, 0.28
    )
    _paint_thyroid(canvas, subject, gland, lobe_center_mm)
    _paint_trachea(canvas, trachea)
    paint_sheathed(canvas, sternomastoid, muscle)
    paint_sheathed(canvas, vagus, tissues.create_mottled_tissue(-12.0, 4.0, (0.5, 0.4)))
    paint_vein(canvas, jugular)
    paint_artery(canvas, carotid, subject.intima_media_mm)
    paint_surface(canvas, subject.skin_mm, fascia_mm)


def paint_carotid_transverse(canvas: Canvas, subject: Subject) -> None:
    """Paint the common carotid between the thyroid and the jugular vein."""
    _paint_transverse_section(canvas, subject, 0.0)


def paint_thyroid_transverse(canvas: Canvas, subject: Subject) -> None:
    """Paint one lobe between the trachea and the carotid."""
    _paint_transverse_section(canvas, subject, 10.0)


def _paint_spine_longitudinal(canvas: Canvas, subject: Subject, top: Field) -> None:
    """Paint longus colli below `top`, lying on a row of vertebrae."""
    paint_sheathed(
        canvas, -top, tissues.create_longitudinal_muscle(subject.muscle_db + 1, 0.05), grain=top
    )
    spacing_mm = 17 * subject.bone_scale
    phase = 2 * np.pi * canvas.x_mm / spacing_mm + canvas.random.uniform(0, 2 * np.pi)
    disc = np.exp(1.5 * (np.cos(phase) - 1))
    spine = canvas.draw_parameter(7.0, 10.0) - top - 1.3 * disc
    canvas.fill_shape(spine, tissues.cartilage)
    # Sound passes through the discs between the bodies.
    paint_bone(canvas, np.maximum(spine, 12 * (disc - 0.7)))


def paint_carotid_longitudinal(canvas: Canvas, subject: Subject) -> None:
    """Paint the common carotid, widening towards the bulb, partly under the jugular vein."""
    fascia_mm, radius_mm = (
        _compute_fascia_depth_mm(subject),
        _draw_carotid_radius_mm(canvas, subject),
    )
    slope = canvas.draw_parameter(-0.08, 0.05)
    floor = canvas.create_region_above(
        fascia_mm + _draw_sternomastoid_mm(canvas, subject), slope=slope
    )
    # A negative height means that the plane does not intersect the vein.
    jugular_mm = subject.jugular_height_mm * (canvas.draw_parameter(-0.3, 0.3) + canvas.x_mm / 120)
    vein_mm = 0.5 * np.logaddexp(0, 2 * jugular_mm)
    bulb = 1 + canvas.draw_parameter(0.05, 0.3) / (1 + np.exp((canvas.x_mm + 18) / 3.5))
    axis = floor - vein_mm - subject.intima_media_mm - 1.5 - radius_mm

    canvas.fill_shape(-canvas.create_region_above(0.0), tissues.compute_connective_db, grain=axis)
    _paint_spine_longitudinal(canvas, subject, axis - radius_mm - canvas.draw_parameter(3.0, 4.5))
    muscle = tissues.create_longitudinal_muscle(subject.muscle_db - 1, subject.pennation_rad / 3)
    paint_sheathed(canvas, floor, muscle)
    paint_vein(canvas, np.abs(floor - 0.5 - vein_mm / 2) - jugular_mm / 2)
    paint_artery(canvas, np.abs(axis) - radius_mm * bulb, subject.intima_media_mm)
    paint_surface(canvas, subject.skin_mm, fascia_mm)


def paint_thyroid_longitudinal(canvas: Canvas, subject: Subject) -> None:
    """Paint one lobe, tapering to its upper pole, under the strap muscles."""
    fascia_mm = _compute_fascia_depth_mm(subject)
    straps_mm = subject.muscle_scale * canvas.draw_parameter(4.5, 6.0)
    lobe_mm = 7.5 * subject.thyroid_scale * canvas.draw_parameter(0.8, 1.08)
    center_mm = (canvas.draw_parameter(-1.0, 3.0), fascia_mm + straps_mm + lobe_mm)
    body = canvas.create_ellipse(
        (center_mm[0] + 3, center_mm[1]), (18 * subject.thyroid_scale, lobe_mm)
    )
    pole = canvas.create_ellipse(
        (center_mm[0] - 9, center_mm[1] - 1), (15.0, 0.45 * lobe_mm), slope=0.05
    )
    gland = blend_shapes(body, pole, 3.0)
    straps = -blend_shapes(
        -canvas.create_region_above(center_mm[1] - 0.4 * lobe_mm), gland - 0.5, 2.0
    )
    sternohyoid = canvas.create_region_above(
        fascia_mm + straps_mm / 2, slope=canvas.draw_parameter(-0.03, 0.03)
    )
    muscle = tissues.create_longitudinal_muscle(subject.muscle_db - 1, 0.0)

    canvas.fill_shape(-canvas.create_region_above(0.0), tissues.compute_connective_db)
    _paint_spine_longitudinal(
        canvas, subject, canvas.create_region_above(center_mm[1] + lobe_mm + 1, slope=0.08)
    )
    paint_sheathed(canvas, straps, muscle, grain=(straps + canvas.z_mm) / 2)
    paint_sheathed(canvas, create_slab(canvas.z_mm, sternohyoid), muscle, grain=sternohyoid)
    _paint_thyroid(canvas, subject, gland, center_mm)
    paint_surface(canvas, subject.skin_mm, fascia_mm)
