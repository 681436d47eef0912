"""Each model's mean error on one clinical plan, in the body where either dose passes 10% of the prescription.

python benchmarks/clinical_plan.py $DOSEPRED_TEST_DATA/dicom/breast-imrt "Tumor Bed Block"
"""

import sys
import tempfile

import numpy as np

from dosepred import api

with tempfile.TemporaryDirectory() as out:
    extracted = api.extract(sys.argv[1], out, api.ExtractOptions(targets=dict.fromkeys(sys.argv[2:])))
    case = api.load_case(extracted[0].value().folder)
clinical = case.reference_gy
in_body = case.body.interpolated(clinical.grid).values > 0.5
for model in ("physics", "lung"):
    predicted = api.Predictor(model).predict(case).dose_gy.interpolated(clinical.grid).values
    region = in_body & (np.maximum(clinical.values, predicted) > 0.1 * case.prescription_gy)
    print(
        f"{model}: {np.abs(predicted - clinical.values)[region].mean() / case.prescription_gy:.1%} of the prescription"
    )
