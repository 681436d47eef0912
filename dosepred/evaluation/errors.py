"""How far a predicted dose is from the reference: the paper's SDE, DDE and MAE, and OpenKBP's two scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dosepred.cases.case import Case
from dosepred.geometry.grid import Volume
from dosepred.geometry.histogram import Dvh


@dataclass(frozen=True)
class Pair:
    """Two doses at the same samples of one target or organ."""

    name: str
    is_target: bool
    reference: Dvh
    predicted: Dvh

    def covered(self) -> "Pair":
        """Where both doses are known."""
        known = np.isfinite(self.reference.sample_gy) & np.isfinite(self.predicted.sample_gy)
        return (
            self
            if known.all()
            else Pair(self.name, self.is_target, self.reference.where(known), self.predicted.where(known))
        )


def structure_errors(pairs: Sequence[Pair]) -> tuple[float | None, float | None]:
    """SDE in Gy² and DDE in Gy, over the ROIs that both doses reach."""
    pairs = [pair for pair in map(Pair.covered, pairs) if len(pair.reference.sample_gy)]
    if not pairs:
        return None, None
    differences = [criteria(p.reference, p.is_target) - criteria(p.predicted, p.is_target) for p in pairs]
    return float(np.mean([_shift(pair) for pair in pairs])), float(np.abs(np.concatenate(differences)).mean())


def mean_absolute_error(reference: Volume, predicted: Volume, body: Volume | None) -> float | None:
    """On the reference's grid where both doses are known: inside the body or, without one, where either has dose."""
    other = predicted.interpolated(reference.grid, np.nan).values
    error = np.abs(reference.values - other)
    inside = body.averaged(reference.grid).values if body else (reference.values > 0) | (other > 0)
    if not (known := np.isfinite(error)).any():
        return None
    return float(np.average(error[known], weights=inside[known])) if inside[known].any() else None if body else 0.0


def openkbp_errors(case: Case, predicted: Volume) -> tuple[float, list[float]]:
    """The patient's dose score, and its errors that are pooled into the DVH score, as the challenge defines them."""
    assert case.reference_gy and case.possible_dose
    doses = (case.reference_gy, predicted)
    dose_score = np.abs(doses[0].values - doses[1].values).sum(dtype=np.float64) / case.possible_dose.values.sum()
    errors = []
    for structure in (*case.targets, *case.organs):
        a, b = (dose.interpolated(structure.mask.grid).values[structure.mask.values > 0] for dose in doses)
        hottest = min(max(1, round(0.1 / case.grid.voxel_cc)), len(a))
        percentiles = [1, 5, 99] if structure in case.targets else [100 - 100 * hottest / len(a)]
        errors += np.abs(np.percentile(a, percentiles) - np.percentile(b, percentiles)).tolist()
        errors += [] if structure in case.targets else [float(abs(a.mean() - b.mean()))]
    return float(dose_score), errors


def _shift(pair: Pair) -> float:
    reference = pair.reference.sample_gy
    return float(np.average(reference * np.abs(reference - pair.predicted.sample_gy), weights=pair.reference.sample_cc))


def criteria(dvh: Dvh, is_target: bool) -> np.ndarray:
    """Those of DDE."""
    if is_target:
        return np.array([dvh.dose_to(percent) for percent in (99, 95, 1)])
    return np.array([dvh.mean_gy(), dvh.dose_to(min(100, 100 * 0.1 / dvh.volume_cc))])
