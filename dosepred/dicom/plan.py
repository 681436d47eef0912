"""Reading an RT Plan's geometry and prescription. Leaf positions and monitor units stay in the file."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from pydicom.dataset import Dataset

from dosepred.dicom.reading import items, number, numbers, open_dataset, reading, text
from dosepred.errors import InputError
from dosepred.geometry.beam import PATIENT_POSITIONS, Beam
from dosepred.geometry.grid import triple
from dosepred.geometry.roi import Prescription

MAX_BEAMS = 500
_STILL_DEG = 0.05
_MACHINES = {"tomo": "helical", "radixact": "helical", "hi-art": "helical", "gammaplan": "Gamma Knife",
             "gamma knife": "Gamma Knife", "cyberknife": "CyberKnife", "multiplan": "CyberKnife"}  # fmt: skip


@dataclass(frozen=True)
class Plan:
    """`problem` says why the beams cannot serve as geometry, and is '' if they can."""

    beams: tuple[Beam, ...]
    beam_numbers: frozenset[int]
    fraction_groups: dict[int, int]  # planned fractions, by group number
    prescriptions: tuple[Prescription, ...]
    problem: str

    @property
    def fractions(self) -> int | None:
        """Unknown for several groups: they may run together or one after another."""
        return next(iter(self.fraction_groups.values())) or None if len(self.fraction_groups) == 1 else None


def read_plan(path: Path, patient_position: str = "") -> Plan:
    """`patient_position` is the CT's; the plan's own set-up outranks it."""
    with reading(path):
        dataset = open_dataset(path)
        groups = items(dataset, "FractionGroupSequence")
        treatment = _treatment_beams(dataset)
        problem = _unsupported(dataset, treatment)
        setups = {
            number(setup, "PatientSetupNumber", 0): text(setup, "PatientPosition").upper()
            for setup in items(dataset, "PatientSetupSequence")
        }
        beams = []
        for item in treatment:
            position = setups.get(number(item, "ReferencedPatientSetupNumber", next(iter(setups), 0)))
            try:
                beams.append(_beam(item, position or patient_position))
            except InputError as error:
                problem = problem or f"beam {text(item, 'BeamNumber')} cannot be placed: {error}"
        return Plan(
            tuple(beams),
            frozenset(int(number(item, "BeamNumber", 0)) for item in treatment),
            {int(number(g, "FractionGroupNumber", 1)): int(number(g, "NumberOfFractionsPlanned", 0)) for g in groups},
            _prescriptions(dataset),
            problem,
        )


def _treatment_beams(dataset: Dataset) -> list[Dataset]:
    beams = items(dataset, "BeamSequence") + items(dataset, "IonBeamSequence")
    if len(beams) > MAX_BEAMS:
        raise InputError(f"it has over {MAX_BEAMS} beams")
    used = items(dataset, "FractionGroupSequence", "ReferencedBeamSequence")
    if {number(r, "ReferencedBeamNumber", 0) for r in used} - {number(b, "BeamNumber", 0) for b in beams}:
        raise InputError("it lacks beams that its fraction groups name, so it may be cut off")
    beams = [beam for beam in beams if text(beam, "TreatmentDeliveryType") in ("", "TREATMENT")]
    metered = {number(r, "ReferencedBeamNumber", 0) for r in used if number(r, "BeamMeterset", 0) > 0}
    return [beam for beam in beams if number(beam, "BeamNumber", 0) in metered] or beams


def _unsupported(dataset: Dataset, beams: list[Dataset]) -> str:
    kinds = {text(beam, "RadiationType").lower() for beam in beams} - {"", "photon"}
    if "IonBeamSequence" in dataset:
        kinds = {f"{kind} (ion)" for kind in kinds - {"ion"}} or {"ion"}
    if "ApplicationSetupSequence" in dataset or "BrachyTreatmentType" in dataset:
        kinds.add("brachytherapy")
    makers = " ".join(text(d, k) for d in (dataset, *beams) for k in ("Manufacturer", "ManufacturerModelName")).lower()
    kinds |= {kind for word, kind in _MACHINES.items() if word in makers}
    return f"it is a plan for {' and '.join(sorted(kinds))} treatment" if kinds else ""


def _beam(item: Dataset, patient_position: str) -> Beam:
    points = items(item, "ControlPointSequence") + items(item, "IonControlPointSequence")
    if not points or len(points) < number(item, "NumberOfControlPoints", 0):
        raise InputError("it lacks control points")
    if patient_position not in PATIENT_POSITIONS:
        raise InputError(f"the patient position is {patient_position or 'not recorded'}")
    first = points[0]
    path = _gantry_path(points, text(item, "BeamType") == "STATIC")
    if max(path) - min(path) > 400:
        raise InputError("it is helical: the gantry makes several turns")
    couch, isocenter = number(first, "PatientSupportAngle", 0), numbers(first, "IsocenterPosition", 3)
    for point in points[1:]:
        moved = numbers(point, "IsocenterPosition")
        turned = _shortest(number(point, "PatientSupportAngle", couch) - couch)
        if abs(turned) > 1 or (len(moved) and abs(moved - isocenter).max() > 1):
            raise InputError("the couch moves during it, as in helical treatment")
    couch += number(first, "TableTopEccentricAngle", 0)
    energy, sad = number(first, "NominalBeamEnergy", 6), number(item, "SourceAxisDistance", 1000)
    if "ControlPointSequence" in item and not (1 <= energy <= 50 and 500 <= sad <= 5000):
        raise InputError(f"{energy:g} MV at a source distance of {sad:g} mm is not a linac's beam")
    return Beam(path, triple(isocenter), round(couch, 3) % 360, energy, sad, patient_position)


def _gantry_path(points: list[Dataset], declared_static: bool) -> tuple[float, ...]:
    """A control point's direction holds for the segment after it, and omitted values stay (PS3.3 C.8.8.14.5)."""
    path = [float(numbers(points[0], "GantryAngle", 1)[0])]
    angle, direction, last_step = path[0], "", 0.0
    for previous, point in itertools.pairwise(points):
        direction = text(previous, "GantryRotationDirection") or direction
        sign = {"CW": 1, "CC": -1, "CCW": -1}.get(direction, 0)
        step = _shortest(number(point, "GantryAngle", angle) - angle)
        if abs(step) < _STILL_DEG:
            step = 360.0 * sign if len(points) == 2 and not declared_static else 0.0
        elif step * sign < 0 and (len(points) < 5 or abs(step) > 30):  # among many points, the near way is meant
            step += 360 * sign
        if step:
            angle += step
            path[len(path) - (step * last_step > 0) :] = [round(angle, 6)]
            last_step = step
    return tuple(path)


def _shortest(turn_deg: float) -> float:
    return (turn_deg + 180) % 360 - 180


def _prescriptions(dataset: Dataset) -> tuple[Prescription, ...]:
    found = []
    for item in items(dataset, "DoseReferenceSequence"):
        dose, structure = number(item, "TargetPrescriptionDose", 0), text(item, "DoseReferenceStructureType")
        if dose > 0 and text(item, "DoseReferenceType") in ("", "TARGET"):
            roi = int(number(item, "ReferencedROINumber", -1)) if structure == "VOLUME" else None
            is_point = structure in ("POINT", "COORDINATES")
            found.append(Prescription(dose, roi, text(item, "DoseReferenceDescription"), is_point))
    return tuple(found)
