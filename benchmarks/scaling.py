"""Time and peak memory with ten times the slices, ROIs or patients. Linux only.

dosepred simulate -n 100 && python benchmarks/scaling.py simulated
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from dosepred.dicom.identity import Identity
from dosepred.dicom.objects import CtSlice, Origin, RtDose, RtPlan, RtStructureSet
from dosepred.geometry.grid import Grid, Volume
from dosepred.geometry.roi import Roi, Slab

NAMES = ["BODY", "PTV", "Lung_L", "Lung_R", "Heart", "SpinalCord", "Esophagus", *(f"Other {i}" for i in range(93))]


def write_export(folder: Path, count: int, roi_count: int) -> None:
    grid = Grid((count, 512, 512), (1, 1, 1), (0, -255.5, -255.5))
    disc = np.where(np.hypot(grid.centres_mm(1)[:, None], grid.centres_mm(2)) < 200, 0, -1000).astype(np.int16)
    slices = tuple((float(k), f"1.2.3.{k}") for k in range(count))
    attributes = {"StudyInstanceUID": "1.2.1", "FrameOfReferenceUID": "1.2.2"}
    origin = Origin(Identity(attributes=attributes, ct_series_uid="1.2.3", ct_slices=slices), "benchmark", "Large")
    for k in range(count):
        CtSlice(origin, Volume(grid, np.broadcast_to(disc, grid.shape)), k, "HFS").write(folder / f"{k}.dcm")
    angles, random, rois = np.arange(200) * np.pi / 100, np.random.default_rng(0), []
    for name in NAMES[:roi_count]:
        radius, centre = (200, 0) if name == "BODY" else (random.uniform(10, 60), random.uniform(-90, 90, 2))
        planes = range(count) if name == "BODY" else range(first := random.integers(count * 3 // 4), first + count // 4)
        outline = np.stack([np.cos(angles), np.sin(angles)], 1) * radius + centre
        rois.append(Roi(name, tuple(Slab(z, z - 0.5, z + 0.5, (outline,)) for z in planes)))
    RtStructureSet(origin, rois).write(folder / "structures.dcm")
    coarse = grid.respaced(3)
    dose = Volume(coarse, random.uniform(0, 60, coarse.shape))
    RtDose(origin, dose, RtPlan(origin, (), [], None)).write(folder / "dose.dcm")


def measure(*arguments: object) -> str:
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "dosepred", *map(str, arguments), "--json"], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"dosepred {arguments[0]} failed.")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB"


if __name__ == "__main__":
    if sys.argv[1] == "--write":  # apart, because a child's peak memory starts from its parent's
        write_export(Path(sys.argv[2]), *map(int, sys.argv[3:]))
        sys.exit()
    print("| Input | `extract` | `dvh` |\n|---|---|---|")
    for size in (("100", "100"), ("1000", "10"), ("1000", "100")):
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cases:
            subprocess.run([sys.executable, __file__, "--write", folder, *size], check=True)
            extract = measure("extract", folder, "-o", cases, "--prescription", 60)
            print(f"| {size[0]} slices of 512 × 512, {size[1]} ROIs | {extract} | {measure('dvh', folder)} |")
    patients = sorted(Path(sys.argv[1]).iterdir())
    for cohort in (patients[: len(patients) // 10], patients):
        with tempfile.TemporaryDirectory() as cases:
            print(f"| {len(cohort)} patients | {measure('extract', *cohort, '-o', cases)} | |")
