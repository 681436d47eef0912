"""Contours to fractional masks, with the polygons' exact area.

Each plane is cut into bands at every vertex. Within a band the inside is a set of trapezoids, found even-odd,
and a trapezoid's area is its height times its width at mid-height.
"""

import math

import numpy as np

from dosepred.errors import InputError
from dosepred.geometry.grid import Grid, Volume
from dosepred.geometry.roi import Roi, Slab

MAX_CROSSINGS = 20_000_000  # of edges with bands, in one plane
_BANDS_PER_ROW = 4  # at least; it shares a slanted edge among the pixels of a row
_ROUNDING = 1e-6


def volume_cc(roi: Roi) -> float:
    return sum(area_mm2(slab) * (slab.high_mm - slab.low_mm) for slab in roi.slabs) / 1000


def area_mm2(slab: Slab) -> float:
    _, height, left, right = _trapezoids(slab, np.empty(0))
    return float(height @ (right - left))


def rasterize(roi: Roi, grid: Grid) -> Volume:
    """The share of each voxel that lies inside `roi`, on the part of `grid` that it touches."""
    box = grid.within(*roi.bounds_mm())
    values = np.zeros(box.shape, np.float32)
    edges = box.edges_mm(0)
    for slab in roi.slabs:
        share = (np.minimum(edges[1:], slab.high_mm) - np.maximum(edges[:-1], slab.low_mm)) / box.spacing_mm[0]
        if len(touched := np.flatnonzero(share > _ROUNDING)):
            values[touched] += share[touched, None, None].astype(np.float32) * plane_coverage(slab, box)
    return Volume(box, values.clip(0, 1, out=values))


def plane_coverage(slab: Slab, grid: Grid) -> np.ndarray:
    """The (y, x) share of each pixel that the slab's polygons cover."""
    (_, rows, columns), (_, dy, dx), (_, y0, x0) = grid.shape, grid.spacing_mm, grid.low_mm
    y, height, left, right = _trapezoids(slab, y0 + np.arange(rows * _BANDS_PER_ROW + 1) * (dy / _BANDS_PER_ROW))
    row = np.floor((y - y0) / dy)
    weight = np.where((row >= 0) & (row < rows), height / dy, 0)
    start = row.clip(0, rows - 1).astype(np.intp) * (columns + 2)
    # Coverage along a row is the running sum of a step up at each left end and a step down at each right end.
    x = ((np.concatenate([left, right]) - x0) / dx).clip(0, columns)
    column = x.astype(np.intp)
    cell, step = np.concatenate([start, start]) + column, np.concatenate([weight, -weight])
    late = step * (x - column)
    steps = np.bincount(np.concatenate([cell, cell + 1]), np.concatenate([step - late, late]), rows * (columns + 2))
    coverage = steps.reshape(rows, -1)[:, :columns].cumsum(axis=1).astype(np.float32)
    coverage[coverage < _ROUNDING] = 0
    return coverage


def _trapezoids(slab: Slab, cuts_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The mid-height, height, left end and right end of each trapezoid."""
    x0, y0 = np.concatenate(slab.polygons).T
    x1, y1 = np.concatenate([part for p in slab.polygons for part in (p[1:], p[:1])]).T
    cuts = np.unique(np.concatenate([y0, cuts_mm]))
    first = np.searchsorted(cuts, np.minimum(y0, y1))
    counts = np.searchsorted(cuts, np.maximum(y0, y1)) - first
    if (total := counts.sum()) > MAX_CROSSINGS:
        raise InputError(f"The contours at z = {slab.z_mm:g} mm are too intricate to be anatomy. Check the export.")
    edge = np.repeat(np.arange(len(x0)), counts)
    band = np.arange(total) - (counts.cumsum() - counts - first)[edge]
    y = (cuts[band] + cuts[band + 1]) / 2
    x = x0[edge] + (y - y0[edge]) / (y1 - y0)[edge] * (x1 - x0)[edge]
    order = np.argsort(band * math.ceil(np.ptp(x0) + 1) + x)
    left, right = order[::2], order[1::2]
    return y[left], np.diff(cuts)[band[left]], x[left], x[right]
