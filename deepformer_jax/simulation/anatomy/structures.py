"""Structures that the neck and the limbs have in common."""

import numpy as np

from deepformer_jax.simulation.anatomy import tissues
from deepformer_jax.simulation.anatomy.canvas import Canvas, Field, Tissue


def paint_surface(canvas: Canvas, skin_mm: float, fascia_mm: float) -> None:
    """Paint skin, then fat down to the investing fascia at depth `fascia_mm`."""
    subcutis = canvas.create_region_above(fascia_mm, ripple_mm=0.25)
    canvas.fill_shape(subcutis, tissues.compute_fat_db)
    canvas.paint_boundary(subcutis, 11.0, 0.4)
    canvas.paint_boundary(
        canvas.create_region_above(max(fascia_mm - 0.8, skin_mm), ripple_mm=0.25), 6.0, 0.22
    )
    skin = canvas.create_region_above(skin_mm, ripple_mm=0.08)
    canvas.fill_shape(skin, tissues.dermis)
    canvas.paint_boundary(skin, 4.0, 0.3)
    canvas.paint_boundary(canvas.z_mm - 0.15, 8.0, 0.22, unevenness=0.2)


def paint_sheathed(
    canvas: Canvas, shape: Field, tissue: Tissue, *, grain: Field | None = None
) -> None:
    """Paint a muscle, tendon or nerve in its fascia."""
    canvas.fill_shape(shape, tissue, grain=grain)
    canvas.paint_boundary(
        shape, canvas.draw_parameter(10.0, 13.0), canvas.draw_parameter(0.35, 0.6)
    )


def paint_artery(canvas: Canvas, lumen: Field, intima_media_mm: float) -> None:
    """Paint the lumen and a wall of echogenic intima and adventitia around hypoechoic media."""
    canvas.fill_shape(lumen - intima_media_mm, tissues.media)
    canvas.fill_shape(lumen, tissues.blood)
    canvas.paint_boundary(lumen - intima_media_mm - 0.3, 12.0, 0.5, unevenness=0.5)
    canvas.paint_boundary(lumen - 0.1, 2.0, 0.18, unevenness=0.5)
    _add_enhancement(canvas, lumen)


def paint_vein(canvas: Canvas, lumen: Field) -> None:
    """Paint the lumen and a single-layer wall."""
    canvas.fill_shape(lumen, tissues.blood)
    canvas.paint_boundary(lumen - 0.2, 9.0, 0.32, unevenness=0.6)
    _add_enhancement(canvas, lumen)


def _add_enhancement(canvas: Canvas, fluid: Field) -> None:
    # Blood attenuates less than the adjacent tissue, which causes posterior enhancement.
    canvas.add_posterior_gain(fluid, 2.5, over_mm=8.0)


def paint_bone(canvas: Canvas, bone: Field) -> None:
    """Paint the echogenic near cortex and its acoustic shadow."""
    canvas.fill_shape(bone, tissues.create_mottled_tissue(-8.0, 2.0, (3.0, 1.0)))
    canvas.paint_boundary(bone, 15.0, 0.6, unevenness=0.5, opaque=True)
    canvas.add_posterior_gain(bone + 0.3, -26.0, over_mm=2.5)


def create_slab(top: Field, bottom: Field) -> Field:
    """Return the layer between two boundaries from `Canvas.create_region_above`."""
    return np.maximum(-top, bottom)
