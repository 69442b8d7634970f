"""Telling the user which channels are masked."""

import logging

import numpy as np

from deepformer_jax.core.signal.faults import Fault

logger = logging.getLogger(__name__)


class FaultLog:
    """Logs each faulty element of a recording once."""

    def __init__(self, recording_name: str) -> None:
        self._recording_name = recording_name
        self._logged: set[tuple[int, int]] = set()

    def report(self, elements: np.ndarray, faults: np.ndarray) -> None:
        if (faults == Fault.FLAT).all():  # a blank frame
            return
        new = set(zip(elements.tolist(), faults.tolist(), strict=True)) - self._logged
        self._logged |= new
        for fault in sorted({fault for _, fault in new} - {Fault.NONE}):
            logger.warning(
                "%s: masking elements %s (%s); --keep-faulty-channels turns this off",
                self._recording_name,
                sorted(element for element, kind in new if kind == fault),
                Fault(fault).name.lower(),
            )
