"""The patient's outline from the CT, for exports without a body contour."""

import cv2
import numpy as np

from dosepred.geometry.grid import Volume

TISSUE_HU = -500
_THINNEST_MM = 9.0  # couch shells, masks, blankets and cables are thinner
_SMALLEST_MM2 = 300.0
_LIMB_MM2 = 2000.0  # seen along the body's axis, a couch rail is smaller
_FLATTEST = 4.5  # a solid couch or board is this many times wider than it is thick


def body_from_ct(hu: Volume) -> Volume:
    """In each slice, the filled outlines of tissue that is neither thin, tiny nor flat."""
    _, dy, dx = hu.grid.spacing_mm
    size = [int(_THINNEST_MM / step / 2) * 2 + 1 for step in (dx, dy)]
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, size)
    body = np.zeros(hu.grid.shape, np.uint8)
    for plane, filled in zip(hu.values, body, strict=True):
        tissue = cv2.morphologyEx((plane > TISSUE_HU).view(np.uint8), cv2.MORPH_OPEN, kernel)
        outlines, _ = cv2.findContours(tissue, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        parts = [part for part in outlines if cv2.contourArea(part) * dx * dy >= _SMALLEST_MM2]
        compact = [part for part in parts if _flatness(part, dx, dy) < _FLATTEST]
        cv2.drawContours(filled, compact or parts, -1, (1,), cv2.FILLED)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(body.max(axis=0))
    areas_mm2 = stats[:, cv2.CC_STAT_AREA] * dx * dy
    is_patient = areas_mm2 >= min(_LIMB_MM2, areas_mm2[1:].max(initial=0))
    return Volume(hu.grid, body * is_patient[labels])


def _flatness(outline: np.ndarray, dx: float, dy: float) -> float:
    """Width over mean thickness."""
    width = cv2.boundingRect(outline)[2] * dx
    return width**2 / (cv2.contourArea(outline) * dx * dy)
