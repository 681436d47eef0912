"""From a prediction back to planning: optimiser objectives and isodose structures."""

from collections.abc import Sequence
from typing import NamedTuple

from dosepred.cases.case import Case
from dosepred.errors import UsageError
from dosepred.evaluation.metrics import Metric
from dosepred.geometry.grid import Grid, Volume
from dosepred.geometry.histogram import Dvh
from dosepred.geometry.roi import Roi
from dosepred.geometry.sampling import dense_mask
from dosepred.geometry.tracing import trace
from dosepred.tables import CsvFormat

OBJECTIVES_CSV = CsvFormat(("case", "roi", "objective", "metric", "dose_gy"))
_TARGET_METRICS = (("min", "D99"), ("min", "D95"), ("max", "D2"))
_ORGAN_METRICS = (("max", "Dmean"), ("max", "D0.03cc"), ("max", "D10"), ("max", "D30"), ("max", "D50"))


class Objective(NamedTuple):
    roi: str
    objective: str
    metric: str
    dose_gy: float


def suggest_objectives(case: Case, dose_gy: Volume) -> list[Objective]:
    """Points on the predicted DVH of each target and matched ROI. A target's D95 is at least its prescription."""
    objectives = []
    for structure in (*case.targets, *case.organs):
        for name, mask in [(roi.name, dense_mask(roi)) for roi in structure.rois] or [(structure.name, structure.mask)]:
            dvh = Dvh.of(dose_gy, [mask])
            for bound, metric in _TARGET_METRICS if structure in case.targets else _ORGAN_METRICS:
                if (value := Metric.parse(metric).of(dvh)) is not None:
                    floor = (structure.prescription_gy or 0) if metric in ("D95", "D2") else 0
                    objectives.append(Objective(name, bound, metric, round(max(value, floor), 2)))
    return objectives


def check_isodoses(percents: Sequence[float]) -> None:
    if len(percents) > 20 or not all(1 <= percent <= 200 for percent in percents):
        raise UsageError("--isodoses takes up to 20 percentages of the prescription, from 1 to 200.")


def isodose_rois(
    dose_gy: Volume, prescription_gy: float, percents: Sequence[float], slices_mm: Sequence[float]
) -> list[Roi]:
    """Contoured on the CT's own slices if there are any, where planning systems expect contours."""
    grid = dose_gy.grid
    planes = [
        dose_gy.interpolated(Grid((1, *grid.shape[1:]), grid.spacing_mm, (z, *grid.origin_mm[1:])))
        for z in slices_mm or grid.centres_mm(0).tolist()
        if percents
    ]
    rois = []
    for percent in percents:
        level = prescription_gy * percent / 100
        slabs = tuple(slab for plane in planes for slab in trace(plane, level))
        rois.append(Roi(f"Predicted {percent:g}% {level:.4g}Gy", slabs, kind="DOSE_REGION"))
    return rois
