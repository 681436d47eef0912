"""Who the patient is, and which objects a written one refers to."""

import re
from collections.abc import Sequence

from dosepred.dicom.ct import Ct
from dosepred.dicom.headers import Header
from dosepred.dicom.reading import open_dataset, reading, text
from dosepred.storage import Record

# Malformed dates and codes are left empty, which the standard allows, so that what we write stays valid.
_COPIED = {
    "PatientID": ".*",
    "PatientName": ".*",
    "PatientBirthDate": r"[12]\d{7}",
    "PatientSex": "[MFO]",
    "StudyInstanceUID": ".*",
    "StudyID": ".*",
    "StudyDate": r"[12]\d{7}",
    "StudyTime": r"(\d\d){1,3}(\.\d{1,6})?",
    "AccessionNumber": ".*",
    "ReferringPhysicianName": ".*",
    "FrameOfReferenceUID": ".*",
    "PositionReferenceIndicator": ".*",
}


class Identity(Record):
    """`attributes` are DICOM keywords and values. `ct_slices` are the z and UID of each."""

    attributes: dict[str, str]
    structure_set_uid: str = ""
    ct_series_uid: str = ""
    ct_slices: tuple[tuple[float, str], ...] = ()


def read_identity(ct: Ct, slices: Sequence[Header], structures: Header) -> Identity:
    with reading(slices[0].path):
        dataset = open_dataset(slices[0].path)
        values = {k: v if re.fullmatch(form, v := text(dataset, k)) else "" for k, form in _COPIED.items()}
    values["FrameOfReferenceUID"] = slices[0].frame or structures.frame
    return Identity(
        attributes=values,
        structure_set_uid=structures.uid,
        ct_series_uid=slices[0].series,
        ct_slices=tuple(zip(ct.slices_mm.tolist(), ct.slice_uids, strict=True)),
    )
