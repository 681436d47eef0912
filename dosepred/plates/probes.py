"""The points at which the planner watches the dose: a deterministic, stratified sample of the patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.ndimage import maximum_filter

from dosepred.cases.case import Case
from dosepred.geometry.grid import Grid, Volume

_TARGET_POINTS, _LEAST_TARGET_POINTS, _NEAR_POINTS, _FAR_POINTS, _ORGAN_POINTS = 4000, 400, 3000, 4000, 400
_NEAR_MM = 10.0
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Probes:
    """Points that stand for `volume_cc` of a structure of `whole_cc`. `level` is the prescription at each."""

    role: Literal["target", "near", "far", "organ"]
    name: str
    points_mm: np.ndarray
    level: np.ndarray
    volume_cc: float
    whole_cc: float


def place_probes(case: Case, reached: Grid, density: float = 1.0) -> list[Probes]:
    """`reached` is the box of the case's grid that the beams pass through."""
    prescription = Volume(reached, case.prescription_map(reached))
    covered = case.target_mask().interpolated(reached).values
    body = case.body.interpolated(reached).values
    normal = Volume(reached, (body - covered).clip(0) * (covered < 0.5))
    around = reached.within(*(case.target_mask().grid.low_mm - _NEAR_MM, case.target_mask().grid.high_mm + _NEAR_MM))
    size = [2 * round(_NEAR_MM / step) + 1 for step in around.spacing_mm]
    nearby = Volume(around, maximum_filter(prescription.interpolated(around).values, size))
    is_near = nearby.interpolated(reached).values > 0.25

    def draw(role: Literal["target", "near", "far", "organ"], name: str, mask: Volume, count: float) -> Probes:
        points = _draw(mask, round(count * density))
        level = _read(prescription if role == "target" else nearby, points)
        return Probes(role, name, points, level, mask.volume_cc(), mask.volume_cc())

    groups = []
    total_cc = sum(target.mask.volume_cc() for target in case.targets)
    for target, level in zip(case.targets, case.levels(), strict=True):
        (mask,) = target.dense_masks()
        inside = Volume(mask.grid, mask.values * (case.body.interpolated(mask.grid).values > 0.25))
        found = draw(
            "target", target.name, inside, max(_TARGET_POINTS * mask.volume_cc() / total_cc, _LEAST_TARGET_POINTS)
        )
        groups.append(
            Probes("target", target.name, found.points_mm, np.maximum(found.level, level), *[found.volume_cc] * 2)
        )
    groups.append(draw("near", "", Volume(reached, normal.values * is_near), _NEAR_POINTS))
    groups.append(draw("far", "", Volume(reached, normal.values * ~is_near), _FAR_POINTS))
    for organ in case.organs:
        mask = Volume(organ.mask.grid, organ.mask.values * normal.interpolated(organ.mask.grid).values)
        found = draw("organ", organ.name, mask, _ORGAN_POINTS * np.clip(mask.volume_cc() / 100, 1, 4))
        groups.append(
            Probes("organ", organ.name, found.points_mm, found.level, found.volume_cc, organ.mask.volume_cc())
        )
    return [group for group in groups if len(group.points_mm)]


def all_points(groups: Sequence[Probes]) -> np.ndarray:
    return np.concatenate([group.points_mm for group in groups])


def _draw(mask: Volume, count: int) -> np.ndarray:
    """One voxel from each of `count` equal shares of the mask."""
    voxels = np.flatnonzero(mask.values)
    if not len(voxels):
        return np.empty((0, 3))
    filled = mask.values.ravel()[voxels].cumsum(dtype=np.float64)
    order = np.arange(count)
    shares = (order + (0.5 + order**2 * _GOLDEN) % 1) / count
    return mask.grid.points_mm(voxels[np.searchsorted(filled, shares * filled[-1])])


def _read(volume: Volume, points_mm: np.ndarray) -> np.ndarray:
    """The nearest voxel's value, and zero outside."""
    index = np.rint((points_mm[:, ::-1] - volume.grid.origin_mm) / volume.grid.spacing_mm).astype(int)
    clipped = index.clip(0, np.array(volume.grid.shape) - 1)
    return volume.values[tuple(clipped.T)] * (index == clipped).all(axis=1)
