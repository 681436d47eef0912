"""From a stack of image planes, in any orientation and order, to a volume along the patient's axes."""

import itertools

import numpy as np

from dosepred.errors import InputError
from dosepred.geometry.grid import Grid, Volume, apply_taps, axis_taps, shape_of, triple

POSITION_TOLERANCE_MM = 0.06  # positions rounded to 0.1 mm are still evenly spaced
DIRECTION_TOLERANCE = 1e-4
MIN_SPACING_MM, MAX_EXTENT_MM = 0.01, 3000.0


def plane_axes(orientation: tuple[float, ...]) -> np.ndarray:
    """The unit vectors across planes, down a column and along a row, from ImageOrientationPatient."""
    along_row, down_column = np.reshape(orientation, (2, 3))
    axes = np.array([np.cross(along_row, down_column), down_column, along_row])
    if not np.allclose(axes @ axes.T, np.eye(3), atol=1e-2):
        raise InputError("its orientation is not two perpendicular unit vectors")
    return axes.round() if np.allclose(axes, axes.round(), rtol=0, atol=DIRECTION_TOLERANCE) else axes


def stack_volume(
    values: np.ndarray,
    first_mm: np.ndarray,
    axes: np.ndarray,
    offsets_mm: np.ndarray,
    pixel_spacing_mm: tuple[float, ...],
    outside: float,
) -> Volume:
    """Places planes whose first pixels lie at `first_mm + offsets_mm[k] * axes[0]`."""
    if offsets_mm[-1] < offsets_mm[0]:
        values, offsets_mm = values[::-1], offsets_mm[::-1]
    if len(offsets_mm) < 2:
        raise InputError("it has a single plane, not a volume")
    steps = np.array([np.diff(offsets_mm).min(), *pixel_spacing_mm])
    extents = np.array([np.ptp(offsets_mm), *(steps * values.shape)[1:]])
    if not ((steps >= MIN_SPACING_MM).all() and (extents <= MAX_EXTENT_MM).all() and np.abs(first_mm).max() < 1e5):
        raise InputError("its positions or spacings are impossible")
    values, steps[0] = _evenly_spaced(values, offsets_mm)
    first_mm = first_mm + offsets_mm[0] * axes[0]
    to_patient = (axes * steps[:, None]).T[::-1]  # index → (z, y, x) displacement
    corners = np.array(list(itertools.product(*((0, n - 1) for n in values.shape)))) @ to_patient.T + first_mm[::-1]
    low, high = corners.min(axis=0), corners.max(axis=0)
    if np.count_nonzero(to_patient) > 3:
        return _straightened(values, to_patient, first_mm[::-1], Grid.covering(low, high, steps.min(), low), outside)
    order = np.abs(to_patient).argmax(axis=1)
    signed_steps = to_patient[np.arange(3), order]
    values = np.flip(values.transpose(order), tuple(np.flatnonzero(signed_steps < 0)))
    return Volume(Grid(shape_of(values.shape), triple(np.abs(signed_steps)), triple(low)), values)


def _evenly_spaced(values: np.ndarray, offsets_mm: np.ndarray) -> tuple[np.ndarray, float]:
    even, step = np.linspace(offsets_mm[0], offsets_mm[-1], len(offsets_mm), retstep=True)
    if np.abs(even - offsets_mm).max() <= 2 * POSITION_TOLERANCE_MM:
        return values, float(step)
    finest = max(np.diff(offsets_mm).min(), step / 4)
    even, step = np.linspace(offsets_mm[0], offsets_mm[-1], round(np.ptp(offsets_mm) / finest) + 1, retstep=True)
    sources, weights = axis_taps(np.interp(even, offsets_mm, np.arange(len(values))), len(values))
    result = np.empty(Grid(shape_of((len(even), *values.shape[1:])), (1, 1, 1), (0, 0, 0)).shape, values.dtype)
    for k in range(len(even)):
        plane = apply_taps(values, 0, sources[:, [k]], weights[:, [k]])[0]
        result[k] = plane.round() if result.dtype.kind == "i" else plane
    return result, float(step)


def _straightened(values: np.ndarray, to_patient: np.ndarray, first: np.ndarray, grid: Grid, outside: float) -> Volume:
    from scipy.ndimage import affine_transform

    to_index = np.linalg.inv(to_patient)
    matrix, offset = to_index * grid.spacing_mm, to_index @ (grid.origin_mm - first)
    return Volume(grid, affine_transform(values, matrix, offset, grid.shape, order=1, cval=outside))
