from pathlib import Path

import numpy as np
import pydicom
import pytest

from dosepred.api import Dvh, load_case
from dosepred.simulation.plans import draw_paths


def test_the_demo_runs_the_whole_flow(cli):
    result = cli("demo", "--json").json
    case = load_case(Path("demo/cases/patient"))
    assert (case.imputed, case.warnings, len(case.beams)) == ([], (), 6)
    assert Path(result["report"]).is_file()
    assert 0.05 < result["mae_gy"] < 1  # the simulated plan is not the dose plate, but is like it
    assert Dvh.of(case.reference_gy, case.targets[0].dense_masks()).dose_to(95) == pytest.approx(
        case.prescription_gy, rel=0.005
    )


def test_a_patient_depends_on_its_seed_and_number_alone(cli):
    first = cli("simulate", "-n", 1, "--seed", 3, "-o", "a").out.split()
    more = cli("simulate", "-n", 2, "--seed", 3, "-o", "b").out.split()
    doses = [pydicom.dcmread(Path(folder, "rtdose.dcm")) for folder in first + more]
    assert doses[0].PixelData == doses[1].PixelData != doses[2].PixelData
    assert doses[1].FrameOfReferenceUID != doses[2].FrameOfReferenceUID


def test_beam_arrangements_vary():
    random = np.random.default_rng(0)
    plans = [draw_paths(random, 1) for _ in range(300)]
    assert {len(paths) for paths in plans if len(paths[0]) == 1} == set(range(3, 12))
    sweeps = [abs(paths[0][1] - paths[0][0]) for paths in plans if len(paths[0]) == 2]
    assert (min(sweeps) < 200, max(sweeps)) == (True, 358)
