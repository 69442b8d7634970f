"""Anatomy phantoms: echogenicity maps of the neck and arm."""

from deepformer_jax.simulation.anatomy.phantom import (
    Anatomy,
    Scan,
    Side,
    View,
    compute_echogenicity,
)

__all__ = ["Anatomy", "Scan", "Side", "View", "compute_echogenicity"]
