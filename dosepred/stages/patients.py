"""The patients that some paths hold, whether as cases, OpenKBP folders or DICOM exports."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from dosepred.cases.case import Case
from dosepred.cases.manifest import read_cohort_manifest
from dosepred.cases.openkbp import case_from_openkbp, find_openkbp
from dosepred.cases.options import ExtractOptions
from dosepred.cases.protocol import load_protocol
from dosepred.cases.store import IDENTITY, find_cases, load_case, read_manifest
from dosepred.cases.targets import check_prescription
from dosepred.errors import InputError, UsageError
from dosepred.files import digest, stamps
from dosepred.storage import read_text
from dosepred.version import VERSION

if TYPE_CHECKING:
    from dosepred.dicom.patients import Export

Paths = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Patient:
    """`place` is a digest that tells apart patients whose folders share a name."""

    name: str
    folder: Path
    kind: Literal["case", "openkbp", "dicom", "refused"]
    place: str = ""
    export: "Export | None" = None
    refusal: str = ""

    def read(self, options: ExtractOptions, needs_beams: bool = True) -> tuple[Case, str | None]:
        """The case, and the patient's identity as JSON if there is one."""
        self.check()
        if self.export:
            from dosepred.cases.from_dicom import case_from_dicom

            case, identity = case_from_dicom(self.export, options, needs_beams)
            return case, identity.model_dump_json(indent=1)
        self.check_options(replace(options, prescription_gy=None, fractions=None, protocol=None))
        check_prescription(options.prescription_gy)
        case = load_case(self.folder) if self.kind == "case" else case_from_openkbp(self.folder)
        case = case.prescribed(options.prescription_gy) if options.prescription_gy else case
        case = case.under(load_protocol(options.protocol)) if options.protocol else case
        file = self.folder / IDENTITY
        return replace(case, fractions=options.fractions or case.fractions), read_text(file) if file.exists() else None

    def fingerprint(self, options: ExtractOptions) -> str:
        """Changes with the input files, the options and the program."""
        self.check()
        if self.export:
            picks = [p for p in (options.structures, options.plan, options.dose, options.ct) if p]
            named = [path for pick in picks for path in (Path(pick), self.folder / pick) if path.is_file()]
            inputs: object = stamps([*(header.path for header in self.export.headers), *named])
        elif self.kind == "case":
            inputs = read_manifest(self.folder).source, (self.folder / IDENTITY).exists()
        else:
            inputs = stamps(self.folder.glob("*.csv"))
        return digest(VERSION, inputs, options, options.protocol and load_protocol(options.protocol))

    def origin(self) -> str:
        """The same for an export and the case made from it."""
        return read_manifest(self.folder).source.place if self.kind == "case" else self.place

    def check_options(self, options: ExtractOptions) -> None:
        """Options that say how to read DICOM must not pass unused."""
        if self.kind in ("case", "openkbp") and options != ExtractOptions():
            raise UsageError(
                f"{self.folder} is not a DICOM export, and the options for one do not apply. Extract it again."
            )

    def check(self) -> None:
        if self.refusal:
            raise InputError(self.refusal)


Job = tuple[Patient, ExtractOptions]


def with_options(
    patients: list[Patient], options: ExtractOptions | None, manifest: Path | None
) -> list[tuple[str, Job]]:
    """A named job for each patient, with its row of the manifest."""
    options = options or ExtractOptions()
    rows = read_cohort_manifest(manifest, (patient.name for patient in patients), options) if manifest else {}
    return [(patient.name, (patient, rows.get(patient.name, options).anchored())) for patient in patients]


def gather(paths: Paths, cases: bool = True) -> list[Patient]:
    """The patients under some paths, each once and with a name of its own. No paths means `cases`, else here."""
    given = [paths] if isinstance(paths, str | Path) else list(paths) or ["cases" if Path("cases").is_dir() else "."]
    patients: dict[str, Patient] = {}
    names: set[str] = set()
    for patient in (found for path in given for found in _patients_in(absolute(path), cases)):
        if patient.place not in patients:
            name = patient.name if patient.name.casefold() not in names else f"{patient.name}-{patient.place[:8]}"
            names.add(name.casefold())
            patients[patient.place] = replace(patient, name=name)
    return list(patients.values())


def absolute(path: str | Path) -> Path:
    """With links left as they are, so that a folder keeps the name that the user knows. Workers may run elsewhere."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _patients_in(path: Path, cases: bool) -> list[Patient]:
    if cases and (folders := find_cases(path)):
        return [Patient(folder.name, folder, "case", digest(folder.resolve())) for folder in folders]
    if folders := find_openkbp(path):
        return [Patient(folder.name, folder, "openkbp", digest(folder.resolve())) for folder in folders]
    from dosepred.dicom.patients import find_patients

    try:
        exports = find_patients(path)
    except InputError as error:
        return [Patient(path.name, path, "refused", digest(path), refusal=str(error))]
    return [
        Patient(e.name, e.folder, "dicom", digest(e.folder.resolve(), sorted({h.frame for h in e.of_kind("CT")})), e)
        for e in exports
    ]
