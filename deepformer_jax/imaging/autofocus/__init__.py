"""Estimating the sound speed and the aberration from a recording."""
