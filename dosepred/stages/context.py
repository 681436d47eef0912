"""Finding the doses that `dvh` is given, and the contours, prescription and CT that go with them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dosepred.cases.case import Case
from dosepred.cases.matching import choose_protocol, find_roi, match_rois
from dosepred.cases.options import ExtractOptions
from dosepred.cases.protocol import load_protocol
from dosepred.cases.store import find_cases, is_case, load_case, read_manifest
from dosepred.cases.targets import check_prescription, choose_targets, is_ptv
from dosepred.dicom.ct import read_ct
from dosepred.dicom.dose import read_dose, read_spread
from dosepred.dicom.headers import Header, read_header, read_headers
from dosepred.dicom.links import Picks, check_one_frame, choose_ct, follow_links, picked
from dosepred.dicom.patients import Export, find_patients
from dosepred.dicom.plan import Plan, read_plan
from dosepred.dicom.predictions import anonymous_frame, companion, read_comments
from dosepred.dicom.structures import read_structures
from dosepred.errors import InputError
from dosepred.evaluation.anatomy import Anatomy, Region, regions_of
from dosepred.files import digest, is_draft
from dosepred.geometry.grid import Volume
from dosepred.geometry.roi import Roi, distinct_planes
from dosepred.geometry.tracing import expanded

_NEIGHBOURS = 5000  # files; a folder with more is no one patient's, and is not searched below its top


@dataclass(frozen=True)
class Located:
    """A dose, with the DICOM objects around it or the case that holds it."""

    path: Path
    gy: Volume
    warnings: tuple[str, ...] = ()
    header: Header | None = None
    plan: Plan | None = None
    references: frozenset[str] = frozenset()  # of the dose and of its plan
    export: Export | None = None
    case: Case | None = None

    def neighbours(self) -> Export:
        return self.export or _around(self.path)

    def spread(self) -> Volume | None:
        path = companion(self.path, "spread")
        header = read_header(path) if self.header and self.header.predicted and path.is_file() else None
        return read_spread(path) if header and self.header and header.references == self.header.references else None

    def describe(self) -> str:
        made = read_comments(self.path).partition("\nRun: ")[0].replace("\n", "; ")
        spacing = " × ".join(f"{step:.3g}" for step in self.gy.grid.spacing_mm[::-1])
        return f"{made + '; ' if made else ''}{spacing} mm grid, maximum {np.nanmax(self.gy.values):.2f} Gy"


def locate_dose(path: Path, picks: Picks) -> Located:
    """`path` is an RTDOSE file, a patient's folder or a case."""
    if is_case(path):
        case = load_case(path)
        if case.reference_gy is None:
            raise InputError(f"The case {path} has no reference dose.")
        return Located(path, case.reference_gy, case=case)
    export: Export | None
    if path.is_dir():
        export, *others = find_patients(path)
        if others:
            raise InputError(f"{path} holds {len(others) + 1} patients. Name one of them.")
        chain = follow_links(export, picks, needs_structures=False)
        if not chain.doses:
            raise InputError(f"{path} holds no RTDOSE from a planning system.")
        doses, plan_header, warnings = chain.doses, chain.plan, chain.warnings
    else:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        header = read_header(path)
        if not header or header.damage or header.kind != "RTDOSE":
            raise InputError(header.damage if header and header.damage else f"{path} is not an RTDOSE.")
        export = None if header.predicted else _around(path)
        plans = export.headers if export else read_headers(filter(Path.is_file, [companion(path, "plan")]))
        plan_header = next((h for h in plans if h.kind == "RTPLAN" and h.uid in header.references), None)
        doses, warnings = (header,), ()
    plan = read_plan(plan_header.path, "HFS") if plan_header else None
    dose = read_dose([header.path for header in doses], plan, whole_plan=path.is_dir() and not picks.dose)
    references = doses[0].references | (plan_header.references if plan_header else frozenset())
    return Located(path, dose.gy, (*warnings, *dose.warnings), doses[0], plan, references, export)


def find_anatomy(doses: Sequence[Located], options: ExtractOptions, wants_ct: bool) -> tuple[Anatomy, list[str]]:
    """The contours are those named, else those beside a dose, else those of its case."""
    headers = [dose.header for dose in doses if dose.header]
    check_one_frame(headers)
    frame = next((header.frame for header in headers if header.frame), "")
    structures, export = _structure_set(doses, frame, options.structures)
    case = next((dose.case for dose in doses if dose.case), None) or _matching_case(doses, frame, structures)
    if case and frame and frame != anonymous_frame(case.frame_key) and digest(frame) != case.frame_key:
        raise InputError("The dose is in another frame of reference than the case. Check that they are of one patient.")
    check_prescription(options.prescription_gy)
    warnings: list[str] = []
    ct = case.ct if case else None
    if structures and export:
        check_one_frame([*headers, structures])
        slices: list[Header] = []
        with suppress(InputError):  # contours can do without their CT
            slices, _ = choose_ct(export, structures)
            ct = read_ct(slices, structures.references).hu if wants_ct else ct
        planes = distinct_planes([header.z_mm for header in slices])
        found = read_structures(structures, planes if len(planes) > 1 else None)
        rois, warnings = found.rois, [w for w in found.warnings if "Predictions use" not in w]
    elif case and not case.rois:
        return Anatomy.of(case.prescribed(options.prescription_gy) if options.prescription_gy else case), []
    elif case:
        rois = case.rois
    else:
        lack = (
            "No contours were found beside the doses or in ./cases, so there are no DVHs, SDE or DDE. Use --structures."
        )
        return Anatomy(load_protocol("general")), [lack]
    anatomy = _anatomy(rois, doses, case, options)
    if not anatomy.targets and len(doses) > 1:
        warnings.append("No target is known, so SDE and DDE cover only the organs. Name it with --target.")
    return replace(anatomy, ct=ct), warnings


def _anatomy(rois: tuple[Roi, ...], doses: Sequence[Located], case: Case | None, options: ExtractOptions) -> Anatomy:
    plans = [dose.plan for dose in doses if dose.plan]
    named = options.targets or _known_targets(doses, case)
    grown = [roi for name in named if (roi := _with_margin(rois, name))]
    rois += tuple(grown)
    try:
        planned = next((plan.prescriptions for plan in plans if plan.prescriptions), ())
        named = dict.fromkeys(named) if options.prescription_gy and len(named) == 1 and not options.targets else named
        targets = dict(choose_targets(rois, named, options.prescription_gy, planned)[0])
    except InputError:
        if options.targets:
            raise
        targets = dict.fromkeys(filter(is_ptv, rois))  # their doses are not needed to score them
    protocol = load_protocol(options.protocol) if options.protocol else case.protocol if case else choose_protocol(rois)
    in_case = {o.name: [r.name for r in o.rois] for o in case.organs} if case and case.protocol == protocol else {}
    present = {roi.name for roi in rois if roi.slabs and roi not in targets}
    chosen = {channel: names for channel, names in in_case.items() if present.issuperset(names)} | dict(options.rois)
    matches = match_rois([roi for roi in rois if roi not in targets], protocol, chosen)
    body = matches.body or (case and case.body)
    return Anatomy(
        protocol,
        regions_of(rois),
        {roi.name: dose for roi, dose in targets.items()},
        {channel: tuple(roi.name for roi in found) for channel, found in matches.organs.items()},
        Region("body", body) if body else None,
        options.prescription_gy or next(iter(targets.values()), None),
        options.fractions
        or next((plan.fractions for plan in plans if plan.fractions), case.fractions if case else None),
    )


def _known_targets(doses: Sequence[Located], case: Case | None) -> Mapping[str, float | None]:
    """Those that a prediction was made for, else the case's."""
    for dose in doses:
        if dose.header and dose.header.predicted and dose.plan:
            return {p.description: p.dose_gy for p in dose.plan.prescriptions}
    return {target.name: target.prescription_gy for target in case.targets} if case else {}


def _with_margin(rois: Sequence[Roi], name: str) -> Roi | None:
    """A target that `--margin` made, if the contours do not have it."""
    found = re.fullmatch(r"(.+)\+([\d.]+)mm", name)
    return (
        expanded(find_roi(rois, found[1]), float(found[2])) if found and all(roi.name != name for roi in rois) else None
    )


def _structure_set(
    doses: Sequence[Located], frame: str, pick: str | Path | None
) -> tuple[Header | None, Export | None]:
    if pick:
        named, *others = picked(Export("", doses[0].path, ()), "RTSTRUCT", pick)
        if others:
            raise InputError(f"--structures {pick} holds {len(others) + 1} structure sets. Name one file.")
        return named, doses[0].export if doses[0].export and doses[0].export.of_kind("CT") else _around(named.path)
    references = {uid for dose in doses for uid in dose.references}
    for dose in (dose for dose in doses if not doses[0].case):
        export = dose.neighbours()
        sets = export.of_kind("RTSTRUCT")
        if damaged := next((header.damage for header in sets if header.damage), None):
            raise InputError(damaged)
        sets = (
            [h for h in sets if h.uid in dose.references]
            or [h for h in sets if h.uid in references]
            or [h for h in sets if h.frame == frame != ""]
        )
        if len(sets) > 1:
            options = "".join(f"\n  --structures {header.path}" for header in sets)
            raise InputError(f"{len(sets)} structure sets fit the dose. Pick one:{options}")
        if sets:
            return sets[0], export
    return None, None


def _around(path: Path) -> Export:
    """The objects beside a file and, if there is a structure set among them, a CT in the folders there."""
    folder = path.parent
    entries = sorted(entry for entry in folder.iterdir() if not is_draft(entry.name))
    headers = [header for header in read_headers(filter(Path.is_file, entries)) if not header.predicted]
    kinds, folders = {header.kind for header in headers}, [entry for entry in entries if entry.is_dir()]
    if "RTSTRUCT" in kinds and "CT" not in kinds and len(folders) < 10:
        with suppress(OSError):
            below = [file for sub in folders for file in sorted(sub.iterdir()) if file.is_file()]
            headers += [
                h for h in read_headers(below if len(below) < _NEIGHBOURS else ()) if h.kind == "CT" and not h.damage
            ]
    return Export(folder.name, folder, tuple(headers))


def _matching_case(doses: Sequence[Located], frame: str, structures: Header | None) -> Case | None:
    """By reference, else by frame of reference."""
    keys = {digest(uid) for uid in ([structures.uid] if structures else (u for d in doses for u in d.references))}
    by_frame = {}
    for folder in _case_folders(doses):
        with suppress(InputError):
            manifest = read_manifest(folder)
            if manifest.frame_key == digest(frame) or anonymous_frame(manifest.frame_key) == frame:
                if manifest.structures_key in keys:
                    by_frame = {manifest.structures_key: folder}
                    break
                by_frame.update({} if structures else {manifest.structures_key: folder})
    if len(by_frame) > 1:
        raise InputError(f"Several cases fit the dose: {', '.join(map(str, by_frame.values()))}. Use --structures.")
    return load_case(*by_frame.values()) if by_frame else None


def _case_folders(doses: Sequence[Located]) -> Iterator[Path]:
    """A case named like a dose comes first, which spares reading a whole cohort."""
    homes = dict.fromkeys([Path("cases").absolute(), doses[-1].path.parent.parent / "cases"])
    yield from filter(is_case, (home / dose.path.stem for home in homes for dose in doses[::-1]))
    for home in homes:
        yield from find_cases(home)
