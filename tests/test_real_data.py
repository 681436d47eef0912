"""The public files that DOSEPRED_TEST_DATA names. docs/accuracy.md credits them."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pydicom
import pytest
from phantom import read
from test_doses import assert_nifti_holds, dciodvfy_errors

from dosepred.api import Conditions, Dvh, Grid, Predictor, load_case
from dosepred.dicom.dose import read_dose


@pytest.fixture
def dicom(data):
    return data / "dicom"


def test_lung_ct(dicom, cli, refused, tool):
    refused(["extract", dicom / "lung-ct"], "GTV-1")
    extracted = cli("extract", dicom / "lung-ct", "--target", "GTV-1", "--prescription", 60, "--json").json
    assert {o["name"]: o["rois"] for o in extracted["organs"]} == {
        "spinal_cord": ["Spinal-Cord"],
        "lung": ["Lung-Left", "Lung-Right"],
    }
    assert len(extracted["imputed"]) == 5
    path = Path(cli("predict", "--angles", "22,56,111").out.strip())
    assert cli("dvh", path, "--json").json["rois"][0]["reference"]["D95"] == pytest.approx(60, rel=0.01)

    case, dose = load_case(Path("cases/lung-ct")), read_dose([path]).gy
    x, y, z = case.target_centre_mm()

    def at(gantry, mm):
        point = (z, y - mm * np.cos(np.radians(gantry)), x + mm * np.sin(np.radians(gantry)))
        return dose.interpolated(Grid((1, 1, 1), (1, 1, 1), point)).values.item()

    assert all(at(gantry, 70) > 20 and 5 < at(gantry, -110) < 20 for gantry in (22, 56, 111))
    assert at(335, 110) < 3
    assert not case.body.values[:, -12:, :25].any()  # the corner of the arm board

    tool("dciodvfy")
    assert dciodvfy_errors(path) + dciodvfy_errors("predictions/lung-ct.plan.dcm") == []
    subprocess.run([tool("plastimatch"), "convert", "--input", path, "--output-dose-img", "read.nii"], check=True)
    assert_nifti_holds("read.nii", dose, 1e-4)


def test_a_model_trained_on_simulated_patients_predicts_lung_ct(dicom, cli):
    cli("simulate", "-n", 3)
    cli("train", "simulated", "--config", "small", "--steps", 20)
    cli("extract", dicom / "lung-ct", "--target", "GTV-1=60")
    assert cli("predict", "--model", "model", "--angles", "22,56,111", "--json").json["targets"][0][
        "d95_gy"
    ] == pytest.approx(60, rel=0.05)


def test_breast_imrt(dicom, cli, refused):
    folder = dicom / "breast-imrt"
    refused(["extract", folder], "Tumor Bed Block")
    cli("extract", folder, "--target", "Tumor Bed Block")
    case = load_case(Path("cases/breast-imrt"))
    assert [(b.gantry_deg, b.energy_mv) for b in case.beams] == [(327, 10), (0, 6), (56, 6), (150, 10)]
    assert (case.prescription_gy, case.fractions) == (14, 7)
    result = cli("dvh", folder / "rtdose.dcm", cli("predict").out.strip(), "--json").json
    assert result["scored_rois"] == ["Tumor Bed Block", "heart", "lung"]

    clinical = case.reference_gy
    predicted = read_dose([Path("predictions/breast-imrt.dcm")]).gy.interpolated(clinical.grid).values
    region = (case.body.interpolated(clinical.grid).values > 0.5) & (np.maximum(clinical.values, predicted) > 1.4)
    assert np.abs(predicted - clinical.values)[region].mean() / 14 < 0.06

    embedded = {
        d.DVHReferencedROISequence[0].ReferencedROINumber: d for d in pydicom.dcmread(folder / "rtdose.dcm").DVHSequence
    }
    for number, name in ((5, "Heart"), (6, "Lt Lung")):
        widths, volumes = np.array(embedded[number].DVHData, float).reshape(-1, 2).T
        mean = -np.diff(volumes, append=0) @ (widths.cumsum() - widths / 2) / volumes[0]
        ours = next(roi for roi in result["rois"] if roi["name"] == name)
        assert ours["volume_cc"] == pytest.approx(volumes[0], rel=0.01)
        assert ours["reference"]["Dmean"] == pytest.approx(mean, rel=0.01, abs=0.01)


def test_breast_arcs(dicom, cli, refused):
    facts = cli("inspect", dicom / "breast-arcs", "--json").json
    assert [b["arc_deg"] for b in facts["plans"][0]["beams"]] == pytest.approx(
        [140, 119, 109.9, 195, 140, 140, 99.9, 99.9, 84.9]
    )
    assert "frame of reference" in facts["warnings"][0]
    refused(["extract", dicom / "breast-arcs"], "no CT")


def test_analytic_dvhs(dicom, cli):
    folder, names, errors = dicom / "analytic-dvh", ["Dmean", "D99", "D95", "D5", "D1", "D0.03cc"], []
    for row in csv.DictReader((folder / "answers.csv").read_text().splitlines()):
        files = (folder / "doses" / row["dose"], "--structures", folder / "structures" / row["structures"])
        (roi,) = cli("dvh", *files, "--metrics", ",".join(names), "--json").json["rois"]
        errors += [
            value / float(row[key]) - 1 for key, value in (roi["reference"] | {"volume_cc": roi["volume_cc"]}).items()
        ]
    assert len(errors) == 210
    assert (np.abs(errors) > 0.03).sum() <= 6


def test_oncentra_phantom(dicom, cli):
    folder = dicom / "oncentra-phantom"
    result = cli("dvh", folder, "--json").json
    assert any("is empty" in warning for warning in result["warnings"])
    parts = [cli("dvh", file, "--json").json["rois"][1]["reference"]["Dmean"] for file in folder.glob("RD*")]
    assert result["rois"][1]["reference"]["Dmean"] == pytest.approx(sum(parts), rel=1e-4)
    assert "electron" in cli("inspect", folder, "--json").json["plans"][0]["problem"]


def test_monaco_vmat(dicom):
    assert [beam.arc_deg for beam in read(dicom / "monaco-vmat", targets={"tumor": None}).beams] == [360]


def test_prostate_phantom(dicom, cli):
    facts = cli("inspect", dicom / "prostate-phantom", "--json").json
    assert [b["gantry_deg"] for b in facts["plans"][0]["beams"]] == [0, 270, 180, 90]
    assert sum(not roi["volume_cc"] for roi in facts["structure_sets"][0]["rois"]) == 10
    assert facts["use"]["targets"] == [{"name": "PTV", "prescription_gy": 46}]


def test_proton_phantom(dicom, cli):
    folder = dicom / "proton-phantom"
    result = cli("dvh", folder, "--json").json
    assert result["rois"] == cli("dvh", next(folder.glob("*3000*")), "--json").json["rois"]
    assert any("biologically effective" in warning for warning in result["warnings"])
    assert not cli("inspect", folder, "--json").json["plans"][0]["usable"]


def test_plastimatch_lung(dicom):
    case = read(dicom / "plastimatch-lung", targets={"Tumor": None})
    tumour = case.targets[0].mask
    assert case.organs[0].mask.interpolated(tumour.grid).values[tumour.values > 0.99].max() < 0.01


def test_feet_first_ct(dicom, cli, refused):
    (ct,) = cli("inspect", dicom / "feet-first-ct", "--json").json["cts"]
    assert (ct["patient_position"], ct["size"]) == ("FFS", [512, 512, 9])
    refused(["extract", dicom / "feet-first-ct"], "no structure set")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_odd_doses(dicom, cli):
    files = sorted((dicom / "odd-doses").iterdir())
    assert len(files) == 3
    for file in files:
        assert cli("dvh", file, file, "--json").json["mae_gy"] == 0
        raw = pydicom.dcmread(file, force=True)
        stored = np.frombuffer(raw.PixelData, f"<u{raw.BitsAllocated // 8}").reshape(-1, raw.Rows, raw.Columns)
        along_row, down = np.reshape(raw.ImageOrientationPatient, (2, 3))
        k, row, column = np.array(stored.shape) // 2 + (7, -5, 3)
        point = raw.ImagePositionPatient + raw.GridFrameOffsetVector[k] * np.cross(along_row, down)
        point += row * raw.PixelSpacing[0] * down + column * raw.PixelSpacing[1] * along_row
        found = read_dose([file]).gy.interpolated(Grid((1, 1, 1), (1, 1, 1), tuple(point[::-1]))).values.item()
        assert found == pytest.approx(stored[k, row, column] * raw.DoseGridScaling, rel=1e-4)
        assert found > 0


def test_openkbp_scores_follow_the_challenges_definitions(data, cli):
    source = min((data / "openkbp/train-pats").iterdir())

    def cube(path):
        values = np.zeros(128**3)
        for index, value in list(csv.reader(path.read_text().splitlines()))[1:]:
            values[int(index)] = float(value or 1)
        return values

    shutil.copytree(source, "blind", ignore=shutil.ignore_patterns("dose.csv"))
    predicted, truth = cube(Path(cli("predict", "blind", "--format", "openkbp").out.strip())), cube(source / "dose.csv")
    cli("predict", "blind", "--format", "openkbp")
    voxel_mm3, errors = np.loadtxt(source / "voxel_dimensions.csv").prod(), []
    for file in source.glob("[A-Z]*.csv"):
        a, b = (dose[cube(file) > 0] for dose in (predicted, truth))
        levels = [1, 5, 99] if "PTV" in file.name else [100 - 100 * max(1, round(100 / voxel_mm3)) / len(a)]
        errors += [
            *(np.percentile(a, levels) - np.percentile(b, levels)),
            *([] if "PTV" in file.name else [a.mean() - b.mean()]),
        ]
    scores = json.loads(cli("evaluate", source, "--json").out)
    assert scores["dose_score_gy"] == pytest.approx(
        np.abs(predicted - truth).sum() / cube(source / "possible_dose_mask.csv").sum(), rel=1e-4
    )
    assert scores["dvh_score_gy"] == pytest.approx(np.abs(errors).mean(), rel=1e-3)
    assert scores["dose_score_gy"] < 6

    case = read(source)
    x = {organ.name: organ.mask.centroid_mm() for organ in case.organs}
    assert x["parotid_left"][0] > x["parotid_right"][0]
    assert x["mandible"][1] < x["spinal_cord"][1]
    assert x["brainstem"][2] > x["spinal_cord"][2]
    dose = Predictor("physics").predict(case, Conditions()).dose_gy
    assert Dvh.of(dose, [case.targets[0].mask]).dose_to(95) == pytest.approx(70, abs=0.1)
