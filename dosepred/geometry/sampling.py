"""Dense, weighted samples of an ROI, taken from its contours and so independent of any dose grid."""

import math

import numpy as np

from dosepred.geometry.grid import Grid, Volume, shape_of, triple
from dosepred.geometry.raster import plane_coverage
from dosepred.geometry.roi import Roi

SAMPLES = 400_000  # in the bounding box, unless that would make them coarser than COARSEST_MM
COARSEST_MM = 2.0


def dense_mask(roi: Roi) -> Volume:
    """Weights on a fine grid that fits the ROI's bounding box. They add up to its volume."""
    low, high = roi.bounds_mm()
    extent = np.maximum(high - low, 0.01)
    step = min((extent.prod() / SAMPLES) ** (1 / 3), COARSEST_MM)
    shape = np.ceil(extent / step)
    thickness = min(slab.high_mm - slab.low_mm for slab in roi.slabs)
    shape[0] = math.ceil(extent[0] / thickness - 1e-3) * math.ceil(thickness / step)
    grid = Grid(shape_of(shape), triple(extent / shape), triple(low + extent / shape / 2))
    planes = [plane_coverage(slab, grid) for slab in roi.slabs]
    weights = np.zeros(grid.shape, np.float32)
    for plane, share in zip(planes, _layer_shares(roi, np.array([p.sum() for p in planes]), grid), strict=True):
        touched = np.flatnonzero(share)
        weights[touched] += share[touched, None, None].astype(np.float32) * plane
    return Volume(grid, weights)


def _layer_shares(roi: Roi, areas: np.ndarray, grid: Grid) -> np.ndarray:
    """How much each slab's contours weigh in each layer of `grid`.

    A slab keeps its volume, but leans towards its larger neighbour: an organ tapers, and does not step.
    """
    z, low, high = np.array([(slab.z_mm, slab.low_mm, slab.high_mm) for slab in roi.slabs]).T
    edges = grid.edges_mm(0)
    start, end = np.maximum(edges[:-1], low[:, None]), np.minimum(edges[1:], high[:, None])
    shares = (end - start) / grid.spacing_mm[0]
    shares[shares < 1e-6] = 0
    return shares
