"""Cases as training reads them: one array each, on the network's grid, mapped from disk as it is needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from dosepred.cases.case import Case, united
from dosepred.cases.protocol import Protocol
from dosepred.cases.store import load_case, read_manifest
from dosepred.errors import InputError
from dosepred.files import digest, write_text, writing
from dosepred.geometry.beam import Mode
from dosepred.geometry.grid import Grid, Triple, Volume, triple
from dosepred.geometry.histogram import Dvh
from dosepred.models.inputs import stacked_channels, window
from dosepred.models.recipe import Network
from dosepred.models.scope import Scope
from dosepred.plates.store import Plates
from dosepred.storage import Record, read_text
from dosepred.version import VERSION

TARGET_LEVELS = 3  # ROIs of the SDV loss; any further levels join the last
TRUTH_CHANNELS = 2 + TARGET_LEVELS  # the reference, where it is known, and the levels
_PLAUSIBLE_MEDIAN = (0.75, 1.6)  # of the reference in the highest target, over its prescription


class Facts(Record):
    """Positions are voxel indices (z, y, x) in the sample's array."""

    patient: str
    spacing_mm: Triple
    isocentre: Triple
    target_centre: Triple
    mode: Mode | None
    scope: Scope


@dataclass(frozen=True)
class Sample:
    path: Path
    facts: Facts


@dataclass(frozen=True)
class Preparation:
    """Writes a case's sample into `folder`, making any plates that are absent or stale."""

    protocol: Protocol
    network: Network
    folder: Path
    device: str

    def path(self, case_folder: Path) -> Path:
        uses = (self.network.conditions, self.network.dose_plate, self.network.spacing_mm)
        return self.folder / f"{digest(VERSION, read_manifest(case_folder).source, self.protocol, uses)}.npy"

    def __call__(self, case_folder: Path) -> Sample:
        path = self.path(case_folder)
        if path.with_suffix(".json").exists():
            return Sample(path, Facts.model_validate_json(read_text(path.with_suffix(".json"))))
        case = load_case(case_folder).under(self.protocol)
        grid = window(case, self.network)
        truth = _truth(case, grid)
        plates = Plates(case, torch.device(self.device), case_folder)
        channels = stacked_channels(case, plates, case.beams, self.network, grid, neutral=True)
        plates.save()

        def index(point_mm: Sequence[float]) -> Triple:
            return triple((np.array(point_mm[::-1]) - grid.origin_mm) / grid.spacing_mm)

        # A crop around an isocentre that is off the target would miss it, and would give hidden beams away.
        centre, box = case.target_centre_mm(), case.target_mask().grid
        isocentre = case.beams[0].isocenter_mm if case.beams else centre
        is_central = (np.abs(np.subtract(isocentre, centre))[::-1] < (box.high_mm - box.low_mm) / 4).all()
        facts = Facts(
            patient=case.frame_key,
            spacing_mm=grid.spacing_mm,
            isocentre=index(isocentre if is_central else centre),
            target_centre=index(centre),
            mode=case.mode,
            scope=Scope.of(case, case.beams),
        )
        with writing(path) as draft:
            np.save(draft, np.concatenate([channels, truth], dtype=np.float16))
        write_text(path.with_suffix(".json"), facts.model_dump_json())
        return Sample(path, facts)


def split_by_patient(samples: Sequence[Sample], share: float, seed: int) -> tuple[list[Sample], list[Sample]]:
    """Training and validation samples. All of a patient's plans are on one side, whatever the cases' order."""
    patients = sorted({sample.facts.patient for sample in samples}, key=lambda patient: digest(seed, patient))
    count = min(max(round(share * len(patients)), int(share > 0)), len(patients) - 1)
    held_out = set(patients[:count])
    ordered = sorted(samples, key=lambda sample: (sample.facts.patient, sample.path.name))
    return [s for s in ordered if s.facts.patient not in held_out], [s for s in ordered if s.facts.patient in held_out]


def _truth(case: Case, grid: Grid) -> np.ndarray:
    if case.reference_gy is None:
        raise InputError("It has no reference dose.")
    median = Dvh.of(case.reference_gy, [case.targets[0].mask]).dose_to(50)
    if not _PLAUSIBLE_MEDIAN[0] < median / case.prescription_gy < _PLAUSIBLE_MEDIAN[1]:
        raise InputError(
            f"Its reference dose gives the target {median:.3g} Gy, but the prescription is {case.prescription_gy:g} Gy."
        )
    reference = case.reference_gy.interpolated(case.grid, np.nan).values / case.prescription_gy
    body = case.body.values > 0
    known = np.isfinite(reference) & (case.possible_dose is None or case.possible_dose.values > 0)
    truth = np.zeros((TRUTH_CHANNELS, *grid.shape), np.float32)
    truth[0] = Volume(case.grid, np.nan_to_num(reference) * body).averaged(grid).values
    truth[1] = Volume(case.grid, body & ~known).averaged(grid, 1.0).values < 0.01
    ranks = {level: min(rank, TARGET_LEVELS - 1) for rank, level in enumerate(dict.fromkeys(case.levels()))}
    for rank in set(ranks.values()):
        masks = [t.mask for t, level in zip(case.targets, case.levels(), strict=True) if ranks[level] == rank]
        truth[2 + rank] = united(masks, case.grid).averaged(grid).values
    return truth
