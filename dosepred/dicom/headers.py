"""Finding DICOM objects by their content, and what each says about the others."""

import filecmp
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydicom import uid
from pydicom.dataset import Dataset

from dosepred.dicom.reading import check_whole, items, numbers, open_dataset, reading, text
from dosepred.dicom.slices import SliceImage
from dosepred.errors import InputError
from dosepred.files import is_draft

PREDICTION_MODEL_NAME = "dosepred prediction"  # the ManufacturerModelName of what `predict` writes

_KINDS = {
    uid.CTImageStorage: "CT",
    uid.EnhancedCTImageStorage: "CT",
    uid.LegacyConvertedEnhancedCTImageStorage: "CT",
    uid.RTStructureSetStorage: "RTSTRUCT",
    uid.RTPlanStorage: "RTPLAN",
    uid.RTIonPlanStorage: "RTPLAN",
    uid.RTDoseStorage: "RTDOSE",
}


@dataclass(frozen=True, slots=True)
class Header:
    """A CT slice, structure set, plan or dose. `damage` is the refusal, if the file cannot be read."""

    path: Path
    kind: str = ""
    uid: str = ""
    series: str = ""
    frame: str = ""
    patient_id: str = ""
    references: frozenset[str] = frozenset()  # of instances and of series
    z_mm: float = 0.0  # of a CT slice
    image: SliceImage | None = None  # of a CT slice that can be used
    predicted: bool = False
    damage: str = ""


def scan(path: Path) -> list[Header]:
    """The objects in a file or anywhere under a folder."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return read_headers(_files(path) if path.is_dir() else [path])


def read_headers(paths: Iterable[Path]) -> list[Header]:
    """Copies of a file count once; different files that share a UID stay apart."""
    by_uid: dict[str, list[Header]] = {}
    for path in paths:
        if header := read_header(path):
            twins = by_uid.setdefault(header.uid or str(path), [])
            if not any(filecmp.cmp(path, twin.path, shallow=False) for twin in twins[:8]):
                twins.append(header)
    return [header for twins in by_uid.values() for header in twins]


def read_header(path: Path) -> Header | None:
    """None for a file that is not one of the four kinds."""
    header, is_dicom = Header(path), True
    try:
        with reading(path):
            with path.open("rb") as file:
                start = file.read(132)
            is_dicom = start[128:] == b"DICM"
            if not is_dicom and start[:2] not in (b"\x02\x00", b"\x08\x00", b"\x00\x08"):
                return None
            dataset = open_dataset(path)
            if "Modality" not in dataset:  # it may end before it says what it is
                check_whole(dataset, path)
            if not (kind := _kind(dataset)):
                return None
            header = Header(path, kind)
            check_whole(dataset, path)
            return _described(header, dataset)
    except InputError as error:
        return replace(header, damage=str(error)) if is_dicom or header.kind else None


def _files(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_draft(name))
        yield from (p for name in sorted(names) if not is_draft(name) and (p := Path(parent, name)).is_file())


def _sop_class(dataset: Dataset) -> uid.UID:
    return uid.UID(text(dataset, "SOPClassUID") or text(dataset.file_meta, "MediaStorageSOPClassUID"))


def _kind(dataset: Dataset) -> str:
    sop_class = _sop_class(dataset)
    kind = _KINDS.get(sop_class, "") if sop_class.keyword else text(dataset, "Modality")
    return kind if kind in _KINDS.values() and "LOCALIZER" not in text(dataset, "ImageType") else ""


def _described(header: Header, dataset: Dataset) -> Header:
    frame, linked, z_mm, image = text(dataset, "FrameOfReferenceUID"), [], 0.0, None
    if header.kind == "CT":
        if "PixelData" not in dataset:
            raise InputError("it is cut off")
        z_mm = float(numbers(dataset, "ImagePositionPatient", 3)[2])
        with suppress(InputError):
            image = SliceImage.of(dataset, header.path)
    elif header.kind == "RTSTRUCT":
        frames = [text(roi, "ReferencedFrameOfReferenceUID") for roi in items(dataset, "StructureSetROISequence")]
        frames += [text(item, "FrameOfReferenceUID") for item in items(dataset, "ReferencedFrameOfReferenceSequence")]
        frame = max(filter(None, frames), key=frames.count, default=frame)
        series = items(
            dataset, "ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence", "RTReferencedSeriesSequence"
        )
        linked = series + [image for item in series for image in items(item, "ContourImageSequence")]
    else:
        linked = items(dataset, "ReferencedStructureSetSequence")
        if header.kind == "RTDOSE":
            linked += items(dataset, "ReferencedRTPlanSequence")
    references = {text(item, "ReferencedSOPInstanceUID") or text(item, "SeriesInstanceUID") for item in linked}
    return replace(
        header,
        uid=text(dataset, "SOPInstanceUID"),
        series=sys.intern(text(dataset, "SeriesInstanceUID")),  # a cohort holds a header for each slice
        frame=sys.intern(frame),
        patient_id=sys.intern(text(dataset, "PatientID")),
        references=frozenset(references - {""}) or header.references,
        z_mm=z_mm,
        image=image,
        predicted=header.kind != "CT" and text(dataset, "ManufacturerModelName") == PREDICTION_MODEL_NAME,
    )
