"""Regular grids along the patient's axes, and values on them.

Whatever belongs to a grid is ordered (z, y, x), as its arrays are. Points are (x, y, z), as in DICOM.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dosepred.errors import InputError

Triple = tuple[float, float, float]
Shape = tuple[int, int, int]

MAX_VOXELS = 600_000_000
ALIGNED_VOXELS = 1e-4  # positions closer than this share of a voxel are one position
_CHUNK_VOXELS, _BLOCK = 2_000_000, 24
_GOLDEN = (5**0.5 - 1) / 2


def triple(values: ArrayLike) -> Triple:
    a, b, c = np.broadcast_to(np.asarray(values, float), 3).tolist()
    return a, b, c


def shape_of(values: ArrayLike) -> Shape:
    a, b, c = map(int, triple(values))
    return a, b, c


@dataclass(frozen=True)
class Grid:
    """`origin_mm` is the centre of the first voxel."""

    shape: Shape
    spacing_mm: Triple
    origin_mm: Triple

    def __post_init__(self) -> None:
        if math.prod(self.shape) > MAX_VOXELS:
            raise InputError(f"A grid of {self.shape} voxels is over the limit of {MAX_VOXELS:,}. Check the geometry.")

    @classmethod
    def covering(cls, low_mm: ArrayLike, high_mm: ArrayLike, spacing_mm: ArrayLike, anchor_mm: ArrayLike) -> Self:
        """The smallest grid whose voxels cover a box, on the lattice that has a voxel centre at `anchor_mm`."""
        spacing, anchor = np.array(triple(spacing_mm)), np.array(triple(anchor_mm))
        first = np.floor((np.asarray(low_mm) - anchor) / spacing + 0.5 + ALIGNED_VOXELS)
        last = np.ceil((np.asarray(high_mm) - anchor) / spacing - 0.5 - ALIGNED_VOXELS)
        return cls(shape_of(np.maximum(last - first + 1, 1)), triple(spacing), triple(anchor + first * spacing))

    @property
    def voxel_cc(self) -> float:
        return math.prod(self.spacing_mm) / 1000

    @property
    def low_mm(self) -> np.ndarray:
        """The outer corner of the first voxel."""
        return np.array(self.origin_mm) - np.array(self.spacing_mm) / 2

    @property
    def high_mm(self) -> np.ndarray:
        return self.low_mm + np.array(self.spacing_mm) * self.shape

    def centres_mm(self, axis: int) -> np.ndarray:
        return self.origin_mm[axis] + self.spacing_mm[axis] * np.arange(self.shape[axis])

    def edges_mm(self, axis: int) -> np.ndarray:
        return self.low_mm[axis] + self.spacing_mm[axis] * np.arange(self.shape[axis] + 1)

    def points_mm(self, flat_indices: np.ndarray) -> np.ndarray:
        """The (n, 3) centres of some voxels, as (x, y, z)."""
        return np.stack(
            [self.centres_mm(a)[i] for a, i in enumerate(np.unravel_index(flat_indices, self.shape))][::-1], 1
        )

    def index_of(self, points_mm: ArrayLike) -> np.ndarray:
        """The fractional (z, y, x) indices of (..., 3) points."""
        return (np.asarray(points_mm)[..., ::-1] - self.origin_mm) / self.spacing_mm

    def within(self, low_mm: ArrayLike, high_mm: ArrayLike) -> "Grid":
        """The part of this grid that a box touches, or the nearest voxels if it touches none."""
        half = np.array(self.spacing_mm) / 2
        low = np.clip(np.asarray(low_mm), self.low_mm, self.high_mm - half)
        high = np.clip(np.asarray(high_mm), self.low_mm + half, self.high_mm)
        return Grid.covering(low, high, self.spacing_mm, self.origin_mm)

    def respaced(self, spacing_mm: ArrayLike) -> "Grid":
        """The same box with another spacing."""
        return Grid.covering(self.low_mm, self.high_mm, spacing_mm, self.low_mm + np.array(triple(spacing_mm)) / 2)


@dataclass(frozen=True, eq=False)
class Volume:
    """Values at a grid's voxel centres. A dose is NaN where it is not known; a mask holds shares of each voxel."""

    grid: Grid
    values: np.ndarray

    def interpolated(self, grid: Grid, outside: float = 0.0) -> "Volume":
        """Trilinear interpolation. Border voxels hold their value to their outer face."""
        return self._resampled(grid, outside, (1.0, 1.0, 1.0))

    def averaged(self, grid: Grid, outside: float | None = 0.0) -> "Volume":
        """As `interpolated`, but a larger voxel takes the mean of all that it covers. None extends the border."""
        return self._resampled(grid, outside, triple(np.maximum(np.divide(grid.spacing_mm, self.grid.spacing_mm), 1)))

    def trimmed(self) -> "Volume":
        """The smallest box that holds every value other than zero."""
        filled = self.values != 0
        used = [np.flatnonzero(filled.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
        box = tuple(slice(u[0], u[-1] + 1) if len(u) else slice(0, 1) for u in used)
        origin = [self.grid.centres_mm(axis)[part.start] for axis, part in enumerate(box)]
        values = self.values[box].copy()
        return Volume(Grid(shape_of(values.shape), self.grid.spacing_mm, triple(origin)), values)

    def volume_cc(self) -> float:
        return float(self.values.sum(dtype=np.float64)) * self.grid.voxel_cc

    def centroid_mm(self) -> Triple:
        """The centre of a mask, as (x, y, z)."""
        profiles = [self.values.sum(axis=others, dtype=np.float64) for others in ((1, 2), (0, 2), (0, 1))]
        return triple([np.average(self.grid.centres_mm(a), weights=profiles[a]) for a in (2, 1, 0)])

    def stratified_points(self, count: int) -> np.ndarray:
        """The centre of one voxel from each of `count` equal shares of a mask. An empty mask has none."""
        voxels = np.flatnonzero(self.values)
        if not len(voxels):
            return np.empty((0, 3))
        filled = self.values.ravel()[voxels].cumsum(dtype=np.float64)
        order = np.arange(count)
        shares = (order + (0.5 + order**2 * _GOLDEN) % 1) / count
        return self.grid.points_mm(voxels[np.searchsorted(filled, shares * filled[-1])])

    def nearest(self, points_mm: np.ndarray) -> np.ndarray:
        """The nearest voxel's value, and zero outside."""
        index = np.rint(self.grid.index_of(points_mm)).astype(int)
        clipped = index.clip(0, np.array(self.grid.shape) - 1)
        return self.values[tuple(clipped.T)] * (index == clipped).all(axis=1)

    def _resampled(self, grid: Grid, outside: float | None, widths: Triple) -> "Volume":
        if grid == self.grid:
            return Volume(grid, self.values.astype(np.float32, copy=False))
        inside, taps = [], []
        for axis, size in enumerate(self.grid.shape):
            index = (grid.centres_mm(axis) - self.grid.origin_mm[axis]) / self.grid.spacing_mm[axis]
            reach = np.inf if outside is None else 0.5 + ALIGNED_VOXELS
            first, stop = np.searchsorted(index, [-reach, size - 1 + reach])
            inside.append(slice(first, stop))
            taps.append(axis_taps(index[first:stop], size, widths[axis]))
        result = np.full(grid.shape, outside or 0.0, np.float32)
        window = result[tuple(inside)]
        if window.size:
            (z, z_weights), (y, y_weights), (x, x_weights) = taps
            source = self.values[:, y.min() : y.max() + 1, x.min() : x.max() + 1]
            step = max(1, _CHUNK_VOXELS // max(source[0].size * math.ceil(widths[0]), window[0].size))
            for start in range(0, len(window), step):
                rows = slice(start, start + step)
                first = z[:, rows].min()
                part = source[first : z[:, rows].max() + 1]
                passes = [(z[:, rows] - first, z_weights[:, rows]), (y - y.min(), y_weights), (x - x.min(), x_weights)]
                window[rows] = _separable(part, passes)
        return Volume(grid, result)


def axis_taps(index: np.ndarray, size: int, width: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """The (taps, n) source indices and weights of boxes `width` voxels wide. Width 1 is linear interpolation."""
    index = np.where(np.abs(index - index.round()) < ALIGNED_VOXELS, index.round(), index)
    low, high = index - width / 2, index + width / 2
    first = np.floor(low + 0.5)
    sources = first + np.arange(math.ceil(width) + 1)[:, None]
    weights = (np.minimum(high, sources + 0.5) - np.maximum(low, sources - 0.5)).clip(0) / width
    used = weights.any(axis=1)
    return sources[used].clip(0, size - 1).astype(np.intp), weights[used].astype(np.float32)


def _separable(values: np.ndarray, passes: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each axis's taps, that which shrinks most first. Whatever draws on a NaN is NaN."""
    if values.dtype.kind == "f" and (unknown := np.isnan(values)).any():
        return np.where(_separable(unknown, passes) > 0, np.nan, _separable(np.nan_to_num(values), passes))
    for axis in np.argsort(np.divide([sources.shape[1] for sources, _ in passes], values.shape)).tolist():
        values = apply_taps(values, axis, *passes[axis])
    return values


def apply_taps(values: np.ndarray, axis: int, sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """As products with the blocks of a banded matrix, which is quicker than gathering. The values must be finite."""
    count = sources.shape[1]
    matrix = np.zeros((count, values.shape[axis]), np.float32)
    np.add.at(matrix, (np.arange(count), sources), weights)
    result = np.empty([count if a == axis else n for a, n in enumerate(values.shape)], np.float32)
    for start in range(0, count, _BLOCK):
        block = slice(start, start + _BLOCK)
        band = slice(sources[:, block].min(), sources[:, block].max() + 1)
        part, factors = values[(*[slice(None)] * axis, band)].astype(np.float32, copy=False), matrix[block, band]
        if axis == 0:
            np.matmul(factors, part.reshape(len(part), -1), out=result.reshape(count, -1)[block])
        elif axis == 1:
            np.matmul(factors, part, out=result[:, block])
        else:
            np.matmul(part.reshape(-1, part.shape[2]), factors.T, out=result.reshape(-1, count)[:, block])
    return result
