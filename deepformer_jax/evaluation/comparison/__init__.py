"""Regions, metrics and results of `compare`."""
