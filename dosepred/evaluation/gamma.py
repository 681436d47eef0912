"""The 3D gamma pass rate (Low et al., Med Phys 25:656, 1998).

A point passes as soon as any position shows γ ≤ 1, so there is no need to search a whole sphere: Gauss–Newton
steps on the interpolated dose go straight to the minimum, and only points that nearly pass get further starts.
"""

import itertools
import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dosepred.errors import InputError, UsageError
from dosepred.geometry.grid import Volume

_STEPS = (1.0, 1.0, 0.5, 0.25)  # damped, as a minimum may lie on a kink between voxels
_HOPELESS_GAMMA = 2.0
_CHUNK = 50_000


@dataclass(frozen=True)
class GammaCriteria:
    """The dose tolerance is a share of the reference's maximum or, if `local`, of each point's dose."""

    dose_percent: float = 3.0
    distance_mm: float = 2.0
    local: bool = False
    cutoff_percent: float = 10.0

    @classmethod
    def parse(cls, text: str) -> Self:
        """`3%/2mm`, then optionally `local` or `global`, and a cut-off: `2%/2mm/local/20%`."""
        number = r"(\d+(?:\.\d+)?)"
        form = rf"{number}%?[/,]?{number}(?:mm)?(?:[/,]?(local|global))?(?:[/,]{number}%?)?"
        found = re.fullmatch(form, re.sub(r"\s*([/,%]|mm)\s*", r"\1", text.casefold().strip()).replace(" ", "/"))
        if not found or not re.search("[%/, ]", text) or not (float(found[1]) and 0 < float(found[2]) <= 20):
            raise UsageError(f"--gamma '{text}' is not like 3%/2mm or 2%/2mm/local/20%.")
        criteria = cls(float(found[1]), float(found[2]), found[3] == "local")
        if found[4] and not 0 < float(found[4]) < 100:
            raise UsageError("The gamma cut-off must be between 0 and 100%.")
        return replace(criteria, cutoff_percent=float(found[4])) if found[4] else criteria

    def __str__(self) -> str:
        kind = "local" if self.local else "global"
        return f"{self.dose_percent:g}%/{self.distance_mm:g} mm, {kind}, {self.cutoff_percent:g}% cut-off"


def gamma_pass_percent(reference: Volume, evaluated: Volume, criteria: GammaCriteria) -> float:
    """Of the reference's voxels above the cut-off. One that the other dose does not reach fails."""
    maximum = float(np.nanmax(reference.values))
    if not maximum > 0:
        raise InputError("Gamma needs a reference dose above zero.")
    voxels = np.flatnonzero(reference.values >= maximum * criteria.cutoff_percent / 100)
    field = _Field(evaluated, criteria.distance_mm)
    directions = np.array([d for d in itertools.product((-1, 0, 1), repeat=3) if np.abs(d).sum() in (1, 3)])
    starts = 0.7 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    passed = 0
    for chunk in np.array_split(voxels, -(-len(voxels) // _CHUNK)):
        index = field.index(reference.grid.points_mm(chunk)[:, ::-1])
        wanted = reference.values.ravel()[chunk]
        tolerance = (wanted if criteria.local else np.full_like(wanted, maximum)) * criteria.dose_percent / 100
        best = np.full(len(chunk), np.inf, np.float32)
        for start in (np.zeros(3), *starts):
            (open_,) = np.nonzero((best > 1) & ((best < _HOPELESS_GAMMA**2) | ~start.any()))
            offset = np.tile(start.astype(np.float32)[:, None], len(open_))
            for step in (*(_STEPS[:2] if start.any() else _STEPS), 0.0):
                dose, slope = field.at(index[:, open_], offset)
                error, slope = (dose - wanted[open_]) / tolerance[open_], slope / tolerance[open_]
                best[open_] = np.fmin(best[open_], error**2 + (offset**2).sum(0))
                aim = slope * ((slope * offset).sum(0) - error) / (1 + (slope**2).sum(0))
                keep = (best[open_] > 1) & np.isfinite(error)
                open_, offset = open_[keep], (offset + step * (aim - offset))[:, keep].clip(-1, 1)
        passed += int((best <= 1).sum())
    return 100 * passed / len(voxels)


class _Field:
    """Trilinear dose and its slope, with offsets in units of the distance criterion."""

    def __init__(self, dose: Volume, distance_mm: float) -> None:
        self._grid, self._values = dose.grid, np.pad(dose.values, 1, "edge")
        self._scale = (distance_mm / np.array(dose.grid.spacing_mm, np.float32))[:, None]

    def index(self, points_mm: np.ndarray) -> np.ndarray:
        return ((points_mm - self._grid.origin_mm) / self._grid.spacing_mm + 1).T.astype(np.float32)

    def at(self, index: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        position, (depth, rows, columns) = index + offset * self._scale, self._values.shape
        inside = position.clip(0.5, np.array([[depth], [rows], [columns]], np.float32) - 1.5)
        corner = inside.astype(np.intp)
        z, y, x = (inside - corner).astype(np.float32)
        steps = np.array([[[0, 1], [columns, columns + 1]]]) + np.array([0, rows * columns])[:, None, None]
        cube = self._values.ravel()[steps[..., None] + (corner[0] * rows + corner[1]) * columns + corner[2]]

        def blend(pair: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rise = pair[1] - pair[0]
            return pair[0] + share * rise, rise

        plane, plane_dz = blend(cube, z)
        (line, line_dy), line_dz = blend(plane, y), blend(plane_dz, y)[0]
        (dose, dx), dy, dz = blend(line, x), blend(line_dy, x)[0], blend(line_dz, x)[0]
        return np.where((inside == position).all(0), dose, np.nan), np.stack([dz, dy, dx]) * self._scale
