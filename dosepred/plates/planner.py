"""The dose plate: what a planner could do with the beams, found by optimising smooth, non-negative fluences."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from dosepred.cases.case import Case
from dosepred.errors import InputError
from dosepred.geometry.beam import Beam, fixed_fields
from dosepred.geometry.grid import Volume
from dosepred.geometry.histogram import Dvh
from dosepred.plates import photons
from dosepred.plates.engine import Engine
from dosepred.plates.probes import Probes, all_points, place_probes
from dosepred.plates.view import Lattice, View, aimed_at, as_tensor, target_points, widened

MAX_FIELDS = 400
COVERAGE_PERCENT = 95
_MARGIN_MM = 5.0  # of a field around the targets


@dataclass(frozen=True)
class Effort:
    """How finely a plan is made. An odd count of fields in a circle keeps each exit between two entries."""

    components: tuple[photons.Component, ...] = photons.QUICK
    arc_step_deg: float = 360 / 31
    beamlet_mm: float = 5.0
    probe_density: float = 1.0
    iterations: int = 90


@dataclass(frozen=True)
class Priorities:
    """The objective's weights. Doses are shares of the prescription. See benchmarks/fit_planner.py."""

    coverage: float = 8.7
    hot_spots: float = 1.0
    low_level_overdose: float = 0.51  # lower levels may run warm towards the highest
    near: float = 0.11
    near_allowance: float = 0.64
    tissue: float = 0.012
    tissue_mean: float = 0.0013
    organ: float = 0.038
    organ_mean: float = 0.0029
    organ_size: float = 0.44  # 0 weighs an organ by its volume, 1 weighs every organ alike
    smoothness: float = 0.064
    evenness: float = 0.0078  # within a field
    balance: float = 0.05  # between fields: a beam that a planner adds is one that the plan uses
    organs: Mapping[str, float] = field(default_factory=dict)  # factors on the protocol's sparing
    field_weights: tuple[float, ...] = ()


class Planner:
    """A patient with beams, ready to be planned under any priorities."""

    def __init__(self, case: Case, beams: Sequence[Beam], device: torch.device, effort: Effort | None = None) -> None:
        self._case, self._effort, self._device = case, effort or Effort(), device
        fields = fixed_fields(beams, self._effort.arc_step_deg)
        if len(fields) > MAX_FIELDS:
            raise InputError(f"The beams come to {len(fields)} directions, over the limit of {MAX_FIELDS}.")
        views = [View.of(beam, device) for beam in fields]
        beamlets, self._apertures = self._open_fields(views)
        self._engine = Engine(case.density(), views, beamlets, self._effort.components)

        grid = case.grid
        reach = [view.slices_in_field(lattice, grid) for view, lattice in zip(views, beamlets, strict=True)]
        low, high = grid.low_mm, grid.high_mm
        low[0], high[0] = grid.edges_mm(0)[[min(s.start for s in reach), max(s.stop for s in reach)]]
        self.probes = place_probes(case, grid.within(low, high), self._effort.probe_density)
        self.forward, self._transpose = self._engine.at(as_tensor(all_points(self.probes), device))

    def dose(self, priorities: Priorities | None = None) -> Volume:
        """As a share of the highest prescription, which covers 95% of the targets that have it."""
        case = self._case
        dose = self._engine.dose(self.fluence(priorities or Priorities()), case.body.values > 0)
        masks = [
            m
            for target, level in zip(case.targets, case.levels(), strict=True)
            if level == 1
            for m in target.dense_masks()
        ]
        in_body = [Volume(m.grid, m.values * (case.body.interpolated(m.grid).values > 0.5)) for m in masks]
        covered = Dvh.of(dose, in_body).dose_to(COVERAGE_PERCENT)
        if not covered > 0.2:
            raise InputError("The beams do not reach the target. Check the target and the body contour.")
        return Volume(dose.grid, dose.values / covered)

    def fluence(self, priorities: Priorities) -> Tensor:
        """Accelerated projected gradient descent, with a step for each beamlet from a bound on the curvature."""
        terms = [self._terms(group, priorities) for group in self.probes]
        floor, under, ceiling, over, linear = as_tensor(np.concatenate(terms, axis=1), self._device)
        aperture, is_target = self._apertures, floor > 0
        wanted = (
            aperture * as_tensor(np.resize(priorities.field_weights or 1.0, len(aperture)), self._device)[:, None, None]
        )
        open_dose = self.forward(wanted)
        unit = float(floor[is_target].mean() / open_dose[is_target].mean())
        wanted = wanted * unit
        per_beamlet = 1 / (unit**2 * float(aperture.sum()))
        smoothness = priorities.smoothness * per_beamlet * (5.0 / self._pitch_mm) ** 2
        evenness, balance = priorities.evenness * per_beamlet, priorities.balance * per_beamlet
        open_beamlets = aperture.sum((1, 2), keepdim=True)
        curvature = self._transpose(torch.maximum(under, over) * self.forward(aperture))
        step = aperture / (curvature + 8 * smoothness + evenness + balance)

        fluence = ahead = wanted
        for k in range(self._effort.iterations):
            dose = self.forward(ahead)
            if k % 15 == 14:
                floor, ceiling = self._re_aimed(dose, floor, ceiling)
            pull = over * (dose - ceiling).clamp(min=0) - under * (floor - dose).clamp(min=0) + linear
            excess = ahead - wanted
            gradient = self._transpose(pull) + smoothness * _roughness(ahead, aperture) + evenness * excess
            gradient += balance * excess.sum((1, 2), keepdim=True) / open_beamlets
            moved = (ahead - step * gradient).clamp(min=0)
            fluence, ahead = moved, moved + k / (k + 3) * (moved - fluence)
        return fluence

    def _open_fields(self, views: Sequence[View]) -> tuple[list[Lattice], Tensor]:
        """Each field's beamlets, and which of them face a target or its margin. Small targets get finer ones."""
        case, fields = self._case, [view.beam for view in views]
        smallest_mm = 10 * min(target.mask.volume_cc() for target in case.targets) ** (1 / 3)
        self._pitch_mm = pitch = float(np.clip(smallest_mm / 5, 2.5, self._effort.beamlet_mm))
        points = torch.cat([target_points(target.mask, self._device, shell=True) for target in case.targets])
        places = [view.project(aimed_at(points, view.beam, fields))[0] for view in views]
        margin_mm = _MARGIN_MM + max(case.grid.spacing_mm) / 2
        size = torch.stack([uv.amax(0) - uv.amin(0) for uv in places]).amax(0) + 2 * margin_mm
        beamlets = [Lattice.spanning((uv.amax(0) + uv.amin(0)) / 2, size.tolist(), pitch) for uv in places]
        shadows = torch.stack([lattice.shadow(uv) for lattice, uv in zip(beamlets, places, strict=True)])
        return beamlets, widened(shadows, max(margin_mm / pitch, 1.0))

    def _terms(self, group: Probes, p: Priorities) -> np.ndarray:
        """For each point: a floor and its weight, a ceiling and its weight, and a weight on the dose itself."""
        targets = [g for g in self.probes if g.role == "target"]
        target_cc, count, level = sum(g.volume_cc for g in targets), len(group.points_mm), group.level
        share = group.volume_cc / target_cc / count
        terms: tuple[np.ndarray | float, ...]
        if group.role == "target":  # small targets count for more than their volume
            share = math.sqrt(group.volume_cc) / sum(math.sqrt(g.volume_cc) for g in targets) / count
            over = np.where(level < 0.99, p.low_level_overdose, p.hot_spots)
            terms = (level, share * p.coverage, level, share * over, 0)
        elif group.role == "near":
            terms = (0, 0, level * p.near_allowance, share * p.near, share * p.tissue_mean)
        elif group.role == "far":
            terms = (0, 0, 0, share * p.tissue, share * p.tissue_mean)
        else:
            sparing = next(organ.sparing for organ in self._case.protocol.organs if organ.name == group.name)
            share *= (target_cc / group.whole_cc) ** p.organ_size * sparing * p.organs.get(group.name, 1.0)
            terms = (0, 0, 0, share * p.organ, share * p.organ_mean)
        return np.stack([np.broadcast_to(term, count) for term in terms])

    def _re_aimed(self, dose: Tensor, floor: Tensor, ceiling: Tensor) -> tuple[Tensor, Tensor]:
        """Moves each target's aim so that all of them meet their prescriptions together."""
        counts = [len(group.points_mm) for group in self.probes]
        levels = dict(zip((target.name for target in self._case.targets), self._case.levels(), strict=True))
        met = {
            i: float(part.quantile(1 - COVERAGE_PERCENT / 100)) / levels[group.name]
            for i, (group, part) in enumerate(zip(self.probes, dose.split(counts), strict=True))
            if group.role == "target"
        }
        factors = [np.clip(met[0] / max(met[i], 1e-3), 0.97, 1.03) if i in met else 1.0 for i in range(len(counts))]
        own = np.concatenate(
            [g.level <= levels[g.name] * 1.001 if g.role == "target" else g.level * 0 for g in self.probes]
        )
        scale = as_tensor(np.where(own, np.repeat(factors, counts), 1), self._device)
        return floor * scale, ceiling * scale


def _roughness(fluence: Tensor, aperture: Tensor) -> Tensor:
    """The gradient of half the squared differences between neighbours that are both open."""
    gradient = torch.zeros_like(fluence)
    for axis in (1, 2):
        n = fluence.shape[axis] - 1
        rise = fluence.diff(dim=axis) * aperture.narrow(axis, 0, n) * aperture.narrow(axis, 1, n)
        gradient.narrow(axis, 1, n).add_(rise)
        gradient.narrow(axis, 0, n).sub_(rise)
    return gradient
