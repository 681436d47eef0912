"""Volumes to contours, with sub-pixel vertices."""

from dataclasses import replace

import numpy as np

from dosepred.geometry.grid import Grid, Volume
from dosepred.geometry.raster import rasterize
from dosepred.geometry.roi import Roi, Slab

_MARGIN_STEP_MM = 1.0


def trace(volume: Volume, level: float) -> tuple[Slab, ...]:
    """The outline, in each slice, of the values above `level`."""
    from contourpy import contour_generator

    grid = volume.grid
    half, slabs = grid.spacing_mm[0] / 2, []
    spacing = np.array(grid.spacing_mm[:0:-1])
    for z, plane in zip(grid.centres_mm(0).tolist(), volume.values, strict=True):
        if plane.max() > level:
            closed = np.pad(plane, 1, constant_values=2 * level - plane.max())
            lines = contour_generator(z=closed, line_type="Separate").lines(level)
            polygons = tuple((np.asarray(line)[:-1] - 1) * spacing + grid.origin_mm[:0:-1] for line in lines)
            slabs.append(Slab(z, z - half, z + half, polygons))
    return tuple(slabs)


def expanded(roi: Roi, margin_mm: float) -> Roi:
    """All that lies within `margin_mm` of `roi`, in 3D."""
    from scipy.ndimage import distance_transform_edt

    low, high = roi.bounds_mm()
    reach = margin_mm + 2 * _MARGIN_STEP_MM
    grid = Grid.covering(low - reach, high + reach, _MARGIN_STEP_MM, low + _MARGIN_STEP_MM / 2)
    share = rasterize(roi, grid).interpolated(grid).values
    # The outermost voxel centres lie a little inside the surface.
    distance = distance_transform_edt(share < share.max() / 2, _MARGIN_STEP_MM) - _MARGIN_STEP_MM / 4
    return replace(roi, name=f"{roi.name}+{margin_mm:g}mm", slabs=trace(Volume(grid, margin_mm - distance), 0.0))
