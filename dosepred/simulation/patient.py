"""Writing a simulated patient as a planning system would export it."""

from pathlib import Path

import numpy as np
import torch
from pydicom.uid import generate_uid

from dosepred.dicom.identity import Identity
from dosepred.dicom.objects import CtSlice, Origin, RtDose, RtPlan, RtStructureSet
from dosepred.simulation.plans import draw_paths, simulate_plan
from dosepred.simulation.thorax import simulate_thorax

MODEL_NAME = "dosepred simulation"
DEMO_ANGLES = (22.0, 56.0, 111.0, 152.0, 180.0, 335.0)  # the static plan of the paper's Figure 5
_SBRT_SHARE, _NO_BEAMS_SHARE, _ORGAN_LEFT_OUT = 0.4, 0.15, 0.15


def write_patient(folder: Path, seed: int, index: int, device: torch.device, demo: bool = False) -> None:
    """The demo patient has every organ, a tumour on the left and six static beams."""
    random = np.random.default_rng([seed, index])
    course = "sbrt" if random.random() < _SBRT_SHARE and not demo else "conventional"
    thorax = simulate_thorax(random, course)
    while demo and thorax.side < 0:
        thorax = simulate_thorax(random, course)
    paths: list[tuple[float, ...]] = [(a,) for a in DEMO_ANGLES] if demo else draw_paths(random, thorax.side)
    plan = simulate_plan(random, thorax, course, paths, device)
    optional = [roi for roi in thorax.rois if roi.kind == "ORGAN" and not roi.name.startswith("Lung") and not demo]
    left_out = [roi for roi in optional if random.random() < _ORGAN_LEFT_OUT]
    beams = plan.beams if demo or random.random() >= _NO_BEAMS_SHARE else ()

    def uid(*role: object) -> str:
        return generate_uid(entropy_srcs=[MODEL_NAME, repr((seed, index, demo, role))])

    def origin(structure_set_uid: str = "") -> Origin:
        attributes = {
            "PatientID": f"SIM-{seed}-{index}",
            "PatientName": f"Simulated^{index}",
            "StudyInstanceUID": uid("study"),
            "FrameOfReferenceUID": uid("frame"),
        }
        slices = tuple((z, uid("slice", z)) for z in thorax.hu.grid.centres_mm(0).tolist())
        identity = Identity(
            attributes=attributes, structure_set_uid=structure_set_uid, ct_series_uid=uid("ct"), ct_slices=slices
        )
        return Origin(identity, MODEL_NAME, "Simulated")

    (folder / "ct").mkdir(parents=True)
    scan = origin()
    for k in range(thorax.hu.grid.shape[0]):
        CtSlice(scan, thorax.hu, k, "HFS").write(folder / "ct" / f"{k:03}.dcm")
    structures = RtStructureSet(scan, [roi for roi in thorax.rois if roi not in left_out])
    structures.write(folder / "rtstruct.dcm")
    planned = origin(structures.SOPInstanceUID)
    rtplan = RtPlan(planned, beams, [("PTV", plan.prescription_gy)], plan.fractions)
    rtplan.write(folder / "rtplan.dcm")
    RtDose(planned, plan.dose_gy, rtplan).write(folder / "rtdose.dcm")
