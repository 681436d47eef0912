"""Volumes as NIfTI, for viewers and other toolkits. SimpleITK turns LPS into the format's RAS."""

import gzip
import io
import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from dosepred.cases.case import Case
from dosepred.errors import DosepredError
from dosepred.files import SIGNATURE, writing, writing_folder
from dosepred.geometry.grid import Volume

_HEADER_BYTES = 348


def write_nifti(volume: Volume, path: Path, note: str = "") -> None:
    """`path` ends in .nii or .nii.gz."""
    image = sitk.GetImageFromArray(
        volume.values if volume.values.dtype == np.int16 else volume.values.astype(np.float32)
    )
    image.SetSpacing(volume.grid.spacing_mm[::-1])
    image.SetOrigin(volume.grid.origin_mm[::-1])
    image.SetMetaData("ITK_FileNotes", f"{SIGNATURE}. Research use only. {note}")
    with writing(path, lambda existing: SIGNATURE in nifti_note(existing)) as draft:
        try:
            sitk.WriteImage(image, draft, imageIO="NiftiImageIO")
            with _open(draft) as file:  # ITK does not notice a full disk
                is_whole = len(file.read()) > sitk.GetArrayViewFromImage(image).nbytes
        except (RuntimeError, EOFError):
            is_whole = False
        if not is_whole:
            raise DosepredError(f"{path} could not be written. Check that the disk has room.")


def nifti_note(path: Path) -> str:
    try:
        with _open(path) as file:
            return file.read(_HEADER_BYTES).decode("latin-1")
    except (OSError, EOFError):
        return ""


def write_case_nifti(case: Case, folder: Path) -> None:
    """The CT, body, prescription, reference dose and masks, all on the case's grid. Imputed organs are zero."""
    grid = case.grid
    organs = {organ.name: organ.mask for organ in case.organs}
    volumes = {"ct": case.ct, "body": case.body}
    volumes |= {f"target_{i}_{target.name}": target.mask for i, target in enumerate(case.targets, 1)}
    volumes |= {
        f"organ_{name}": organs.get(name) or Volume(grid, np.zeros(grid.shape)) for name in case.protocol.channels
    }
    if case.targets[0].prescription_gy:
        volumes["prescription"] = Volume(grid, case.prescription_map(grid) * case.prescription_gy)
    if case.reference_gy:
        volumes["reference_dose"] = case.reference_gy
    with writing_folder(folder) as draft:
        for name, volume in volumes.items():
            on_grid = volume if volume is case.ct else Volume(grid, np.nan_to_num(volume.interpolated(grid).values))
            write_nifti(on_grid, draft / (re.sub(r"[^\w+-]", "_", name)[:60] + ".nii.gz"))


def _open(path: Path) -> io.BufferedIOBase:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")
