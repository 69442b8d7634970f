"""Anatomy phantoms: echogenicity maps of the neck and arm."""
