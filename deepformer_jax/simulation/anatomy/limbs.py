"""The anterior arm. x points towards the thumb (transverse) or the hand (longitudinal)."""

import numpy as np

from deepformer_jax.simulation.anatomy import tissues
from deepformer_jax.simulation.anatomy.canvas import Canvas, blend_shapes
from deepformer_jax.simulation.anatomy.structures import (
    create_slab,
    paint_artery,
    paint_bone,
    paint_sheathed,
    paint_surface,
    paint_vein,
)
from deepformer_jax.simulation.anatomy.subject import Subject


def _draw_upper_arm_depths_mm(canvas: Canvas, subject: Subject) -> tuple[float, float, float]:
    """Draw the depths of the fascia, the floor of the biceps and the humerus."""
    fascia_mm = subject.skin_mm + subject.arm_fat_mm
    floor_mm = fascia_mm + subject.muscle_scale * canvas.draw_parameter(13.0, 17.0)
    return fascia_mm, floor_mm, floor_mm + subject.muscle_scale * canvas.draw_parameter(7.5, 10.5)


def _draw_forearm_depths_mm(canvas: Canvas, subject: Subject) -> tuple[float, float, float]:
    """Draw the depths of the fascia, the floor of the superficial flexors and the bones."""
    fascia_mm = subject.skin_mm + 0.6 * subject.arm_fat_mm
    floor_mm = fascia_mm + subject.muscle_scale * canvas.draw_parameter(7.0, 9.0)
    return fascia_mm, floor_mm, floor_mm + subject.muscle_scale * canvas.draw_parameter(7.0, 9.0)


def _paint_bundle(canvas: Canvas, x_mm: float, z_mm: float, radius_mm: float) -> None:
    """Paint an artery between its two companion veins, in connective tissue."""
    sheath = canvas.create_ellipse((x_mm, z_mm), (3.2 * radius_mm + 1, radius_mm + 1))
    canvas.fill_shape(sheath, tissues.compute_connective_db)
    for side in (-1, 1):
        center_mm = (
            x_mm + side * (2 * radius_mm + 0.5),
            z_mm + radius_mm * canvas.draw_parameter(-0.7, 0.7),
        )
        radii_mm = (0.8 * radius_mm, radius_mm * canvas.draw_parameter(0.3, 0.7))
        paint_vein(canvas, canvas.create_ellipse(center_mm, radii_mm))
    paint_artery(canvas, canvas.create_ellipse((x_mm, z_mm), (radius_mm, radius_mm)), 0.25)


def _paint_nerve(canvas: Canvas, x_mm: float, z_mm: float, radius_mm: float) -> None:
    nerve = canvas.create_ellipse((x_mm, z_mm), (1.4 * radius_mm, 0.8 * radius_mm))
    paint_sheathed(canvas, nerve, tissues.transverse_nerve)


def paint_biceps_transverse(canvas: Canvas, subject: Subject) -> None:
    """Paint the biceps, brachialis and humerus, with the brachial vessels at the medial edge."""
    fascia_mm, floor_mm, bone_mm = _draw_upper_arm_depths_mm(canvas, subject)
    belly_mm, radius_mm = floor_mm - fascia_mm, 10 * subject.bone_scale
    width_mm = 18 * subject.muscle_scale**0.5
    biceps = canvas.create_ellipse((2.0, fascia_mm + 0.4 * belly_mm), (width_mm, 0.6 * belly_mm))
    brachialis = canvas.create_ellipse(
        (4.0, bone_mm - 2), (26.0, bone_mm - floor_mm + 7), slope=-0.2
    )
    tendon = canvas.create_ellipse(
        (canvas.draw_parameter(0.0, 4.0), fascia_mm + 0.55 * belly_mm),
        (canvas.draw_parameter(2.5, 6.0), 0.15),
        slope=canvas.draw_parameter(-0.4, 0.4),
    )
    muscle = tissues.create_transverse_muscle(subject.muscle_db)

    canvas.fill_shape(-canvas.create_region_above(0.0), tissues.compute_fat_db)
    paint_sheathed(
        canvas, -canvas.create_region_above(bone_mm + 2, ripple_mm=1.0), muscle
    )  # triceps
    paint_sheathed(canvas, brachialis, muscle, grain=(canvas.z_mm - brachialis / 2))
    paint_sheathed(
        canvas, biceps, muscle, grain=canvas.z_mm + canvas.draw_parameter(-0.2, 0.2) * canvas.x_mm
    )
    canvas.paint_boundary(tendon, 8.0, 0.3, unevenness=2.0)
    _paint_bundle(canvas, -width_mm + 1, floor_mm - 1.5, 1.8 * subject.bone_scale)
    _paint_nerve(canvas, -width_mm - 1.5, floor_mm - 6, 1.8)
    humerus = canvas.create_ellipse(
        (canvas.draw_parameter(0.0, 4.0), bone_mm + radius_mm), (radius_mm, radius_mm)
    )
    paint_bone(canvas, humerus)
    paint_surface(canvas, subject.skin_mm, fascia_mm)


def paint_biceps_longitudinal(canvas: Canvas, subject: Subject) -> None:
    """Paint the near-parallel fibres of the biceps, thinning distally over the brachialis."""
    fascia_mm, floor_mm, bone_mm = _draw_upper_arm_depths_mm(canvas, subject)
    floor = canvas.create_region_above(floor_mm, slope=canvas.draw_parameter(-0.16, -0.04))
    humerus = canvas.create_region_above(
        bone_mm, slope=canvas.draw_parameter(-0.02, 0.06), ripple_mm=0.1
    )
    # Fibres run with the skin at the top of the belly and with its floor at the bottom.
    grain = canvas.z_mm * floor_mm / np.maximum(canvas.z_mm - floor, 1)

    canvas.fill_shape(
        -floor, tissues.create_longitudinal_muscle(subject.muscle_db, -subject.pennation_rad)
    )
    biceps = tissues.create_longitudinal_muscle(subject.muscle_db, subject.pennation_rad / 5)
    paint_sheathed(canvas, floor, biceps, grain=grain)
    canvas.paint_boundary(floor - 0.7, 6.0, 0.3)
    tendon = canvas.create_ellipse(
        (canvas.draw_parameter(18.0, 32.0), (fascia_mm + floor_mm) / 2 - 1),
        (26.0, 0.45),
        slope=-0.06,
    )
    canvas.fill_shape(tendon, tissues.longitudinal_tendon)
    paint_bone(canvas, -humerus)
    paint_surface(canvas, subject.skin_mm, fascia_mm)


def paint_forearm_transverse(canvas: Canvas, subject: Subject) -> None:
    """Paint the flexors and median nerve over the radius, ulna and interosseous membrane."""
    fascia_mm, floor_mm, bone_mm = _draw_forearm_depths_mm(canvas, subject)
    layer_mm, scale = floor_mm - fascia_mm, subject.bone_scale
    bone_x_mm = scale * canvas.draw_parameter(11.5, 13.5)

    def paint_belly(x_mm: float, z_mm: float, width_mm: float, height_mm: float) -> None:
        slope = canvas.draw_parameter(-0.15, 0.15)
        center_mm = (
            x_mm + canvas.draw_parameter(-1.0, 1.0),
            z_mm + canvas.draw_parameter(-0.5, 0.5),
        )
        belly = canvas.create_ellipse(center_mm, (width_mm / 2, height_mm / 2), slope=slope)
        muscle = tissues.create_transverse_muscle(
            subject.muscle_db + canvas.draw_parameter(-1.5, 1.5)
        )
        paint_sheathed(canvas, belly, muscle, grain=canvas.z_mm - 2 * slope * canvas.x_mm)

    canvas.fill_shape(-canvas.create_region_above(0.0), tissues.compute_connective_db)
    membrane = canvas.create_region_above(bone_mm + 4.5, ripple_mm=0.4)
    paint_sheathed(
        canvas, -membrane, tissues.create_transverse_muscle(subject.muscle_db)
    )  # extensors
    paint_belly(14.0, bone_mm - 3, 24.0, bone_mm - floor_mm + 6)  # flexor pollicis longus
    paint_belly(-9.0, bone_mm - 2.5, 27.0, bone_mm - floor_mm + 6)  # flexor digitorum profundus
    paint_belly(-20.0, fascia_mm + 0.5 * layer_mm, 16.0, 1.3 * layer_mm)  # flexor carpi ulnaris
    paint_belly(21.0, fascia_mm + 0.5 * layer_mm, 15.0, 1.2 * layer_mm)  # brachioradialis
    paint_belly(-2.0, fascia_mm + 0.5 * layer_mm, 27.0, layer_mm)  # flexor digitorum superficialis
    paint_belly(8.0, fascia_mm + 0.2 * layer_mm, 14.0, 0.7 * layer_mm)  # flexor carpi radialis
    tendon = canvas.create_ellipse((canvas.draw_parameter(-5.0, -1.0), fascia_mm + 1.1), (2.2, 0.7))
    paint_sheathed(canvas, tendon, tissues.transverse_tendon)  # palmaris longus
    _paint_nerve(canvas, canvas.draw_parameter(1.0, 4.0), floor_mm + 0.3, 1.6 * scale)
    _paint_bundle(canvas, -13.0, floor_mm - 0.3, 1.1 * scale)
    _paint_bundle(canvas, 15.0, floor_mm - 2.5, 1.2 * scale)
    radius = canvas.create_ellipse((bone_x_mm, bone_mm + 5 * scale), (7 * scale, 5.5 * scale))
    crest = canvas.create_ellipse((bone_x_mm - 5, bone_mm + 4), (4.0, 1.5), slope=-0.3)
    ulna = canvas.create_ellipse(
        (-bone_x_mm, bone_mm + 6 * scale), (6 * scale, 5.5 * scale), slope=0.15
    )
    paint_bone(canvas, np.minimum(blend_shapes(radius, crest, 2.0), ulna))
    paint_surface(canvas, subject.skin_mm, fascia_mm)


def paint_forearm_longitudinal(canvas: Canvas, subject: Subject) -> None:
    """Paint two layers of pennate flexors on the radius, one converging on its tendon."""
    fascia_mm, floor_mm, bone_mm = _draw_forearm_depths_mm(canvas, subject)
    floor = canvas.create_region_above(floor_mm, slope=canvas.draw_parameter(-0.1, 0.0))
    radius = canvas.create_region_above(
        bone_mm, slope=canvas.draw_parameter(-0.08, 0.02), ripple_mm=0.15
    )
    aponeurosis = (floor + radius) / 2 + canvas.draw_parameter(-1.0, 1.0)
    converging = tissues.create_longitudinal_muscle(subject.muscle_db, 0.7 * subject.pennation_rad)

    canvas.fill_shape(
        -aponeurosis, tissues.create_longitudinal_muscle(subject.muscle_db, -subject.pennation_rad)
    )
    canvas.fill_shape(create_slab(floor, aponeurosis), converging, grain=aponeurosis)
    canvas.paint_boundary(aponeurosis, 6.0, 0.35)
    paint_sheathed(canvas, floor, converging)
    tendon_mm = canvas.draw_parameter(0.5, 1.1) * (1 + np.tanh(canvas.x_mm / 18))
    tendon = create_slab(floor + tendon_mm, floor)
    canvas.fill_shape(tendon, tissues.longitudinal_tendon, grain=floor)
    paint_bone(canvas, -radius)
    paint_surface(canvas, subject.skin_mm, fascia_mm)
