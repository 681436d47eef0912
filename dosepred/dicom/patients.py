"""Splitting a folder into patients: a patient is what references and frames of reference link."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dosepred.dicom.headers import Header, scan
from dosepred.errors import InputError
from dosepred.files import digest


@dataclass(frozen=True)
class Export:
    """One patient's objects. `folder` is the highest folder that holds no other patient, if there is one."""

    name: str
    folder: Path
    headers: tuple[Header, ...]

    def of_kind(self, kind: str) -> list[Header]:
        return [header for header in self.headers if header.kind == kind]


def find_patients(path: Path) -> list[Export]:
    """The patients under `path`. Our own predictions are no part of them."""
    headers = [header for header in scan(path) if not header.predicted]
    if not headers:
        raise InputError(f"{path} holds no DICOM CT, structure set, plan or dose.")
    groups = _adopt_strays(_linked_groups(headers))
    if len(groups) == 1:
        return [Export(path.name, path, tuple(groups[0]))]
    owners = Counter(folder for group in groups for folder in {p for h in group for p in h.path.parents})
    exports = []
    for group in groups:
        common = _common_folder(group)
        own = [folder for folder in (common, *common.parents) if owners[folder] == 1]
        name = own[-1].name if own else f"{common.resolve().name}-{digest(min(h.uid for h in group))[:8]}"
        exports.append(Export(name, own[-1] if own else common, tuple(group)))
    return sorted(exports, key=lambda export: (export.folder, export.name))


def _linked_groups(headers: Sequence[Header]) -> list[list[Header]]:
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while parent.setdefault(key, key) != key:
            parent[key] = parent[parent[key]]
            key = parent[key]
        return key

    present = {key for header in headers for key in (header.uid, header.series)}
    for header in headers:
        for key in {header.frame, header.series, header.uid, *(header.references & present)} - {""}:
            parent[root(key)] = root(str(header.path))
    groups: dict[str, list[Header]] = {}
    for header in headers:
        groups.setdefault(root(str(header.path)), []).append(header)
    return list(groups.values())


def _adopt_strays(groups: list[list[Header]]) -> list[list[Header]]:
    """Gives damaged files, and objects that link to no structure set, to the patient that they lie with.

    That patient is then refused with the true cause, such as another frame of reference, or ignores them.
    """
    hosts = [group for group in groups if any(h.kind == "RTSTRUCT" and not h.damage for h in group)]
    if not hosts:
        hosts = [max(groups, key=len)]
    taken = {id(host) for host in hosts}
    strays = [group for group in groups if id(group) not in taken]
    if not strays:
        return hosts
    places = [(_common_folder(host), {h.patient_id for h in host}, any(h.kind == "CT" for h in host)) for host in hosts]
    alone = []
    for stray in strays:
        folder, patient_id = _common_folder(stray), stray[0].patient_id
        nearness = [
            (patient_id in ids, len(Path(os.path.commonpath([folder, place])).parts)) for place, ids, _ in places
        ]
        best = nearness.index(max(nearness))
        place, ids, has_ct = places[best]
        belongs = patient_id in ids or folder.is_relative_to(place) or (len(hosts) == 1 and not has_ct)
        if nearness.count(nearness[best]) == 1 and (belongs or (len(hosts) == 1 and stray[0].damage)):
            hosts[best].extend(stray)
        else:
            alone.append(stray)
    return hosts + alone


def _common_folder(headers: Iterable[Header]) -> Path:
    return Path(os.path.commonpath({header.path.parent for header in headers}))
