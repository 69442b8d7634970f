"""Keys that identify a subject across spellings, and a frame across file formats."""

import hashlib
import unicodedata

import numpy as np

UNLABELLED = "unlabelled"


def normalize_name(name: str) -> str:
    """Return a key that ignores case, Unicode form, zero-width characters and extra spaces."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    visible = "".join(character for character in folded if unicodedata.category(character) != "Cf")
    return " ".join(visible.split())


def hash_samples(frame: np.ndarray) -> str:
    """Return a digest of the sample values, independent of file format, dtype and metadata.

    It covers the real part only, since metadata decides the sign of Q. A constant frame could
    come from any recording, so its digest is empty.
    """
    values = np.ascontiguousarray(frame.real, "<f4") + np.float32(0)  # -0.0 becomes 0.0
    return hashlib.sha256(values.data).hexdigest()[:20] if np.ptp(values) else ""
