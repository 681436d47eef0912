"""A prediction as DICOM files: the dose `x.dcm`, with `x.plan.dcm` and perhaps others beside it."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from pydicom.uid import generate_uid

from dosepred.dicom.headers import PREDICTION_MODEL_NAME, read_header
from dosepred.dicom.identity import Identity
from dosepred.dicom.reading import open_dataset, reading, text
from dosepred.files import check_replaceable, locked, writing
from dosepred.geometry.beam import Beam
from dosepred.geometry.grid import Volume
from dosepred.geometry.roi import Roi

COMPANIONS = ("plan", "spread", "isodoses")


def companion(dose_path: Path, kind: str) -> Path:
    return dose_path.with_name(f"{dose_path.stem}.{kind}.dcm")


def is_prediction(path: Path) -> bool:
    """Ours even if it is damaged, so that it can be made again."""
    with path.open("rb") as file:
        start = file.read(4096)
    return start[128:132] == b"DICM" and PREDICTION_MODEL_NAME.encode() in start


def read_comments(path: Path) -> str:
    """What a whole prediction says of how it was made; '' for any other file."""
    if not (path.is_file() and (header := read_header(path)) and header.predicted):
        return ""
    with reading(path):
        return text(open_dataset(path), "ImageComments")


def has_own_plan(path: Path) -> bool:
    plan_path = companion(path, "plan")
    dose, plan = read_header(path), read_header(plan_path) if plan_path.is_file() else None
    return bool(dose and plan and plan.uid in dose.references)


def check_writable(path: Path) -> None:
    for file in (path, *(companion(path, kind) for kind in COMPANIONS)):
        check_replaceable(file, is_prediction)


def anonymous_identity(frame_key: str) -> Identity:
    """For a case without one. Its frame of reference leads `dvh` back to the case."""
    study = generate_uid(entropy_srcs=["dosepred study", frame_key])
    return Identity(attributes={"StudyInstanceUID": study, "FrameOfReferenceUID": anonymous_frame(frame_key)})


def anonymous_frame(frame_key: str) -> str:
    return f"2.25.{int(frame_key, 16)}"


def write_prediction(
    path: Path,
    identity: Identity,
    dose_gy: Volume,
    beams: Sequence[Beam],
    prescriptions_gy: Sequence[tuple[str, float]],
    fractions: int | None,
    comments: str,
    spread_gy: Volume | None = None,
    isodoses: Sequence[Roi] = (),
) -> None:
    """All files are drafted before any is replaced, and the dose comes last."""
    from dosepred.dicom.objects import Origin, RtDose, RtPlan, RtStructureSet

    origin = Origin(identity, PREDICTION_MODEL_NAME, "Predicted")
    plan = RtPlan(origin, beams, prescriptions_gy, fractions)
    objects = {path: RtDose(origin, dose_gy, plan, comments), companion(path, "plan"): plan}
    if spread_gy:
        objects[companion(path, "spread")] = spread = RtDose(origin, spread_gy, plan, "Standard deviation of samples")
        spread.DoseType = "ERROR"
    if isodoses:
        objects[companion(path, "isodoses")] = RtStructureSet(origin, isodoses)
    with locked(path), ExitStack() as drafts:
        check_writable(path)
        for file, dataset in objects.items():
            dataset.write(drafts.enter_context(writing(file)))
        for file in {path, *(companion(path, kind) for kind in COMPANIONS)} - {companion(path, "plan")}:
            file.unlink(missing_ok=True)  # so that no kill leaves an old file beside a new plan
