"""Usage: python api.py PATIENT_FOLDER"""

import sys

from dosepred import api

case = api.load_case(api.extract(sys.argv[1])[0].value().folder)
dose = api.Predictor().predict(case, api.Conditions(angles=(22, 56, 111))).dose_gy
for structure in (*case.targets, *case.organs):
    print(f"{structure.name}: mean {api.Dvh.of(dose, structure.dense_masks()).mean_gy():.1f} Gy")

predicted = api.predict(sys.argv[1], "prediction.dcm")[0].value().path  # with the plan's own beams
review = api.dvh(sys.argv[1], predicted, api.DvhOptions(gamma=api.GammaCriteria(3, 2)))
print(f"MAE {review.mae_gy:.2f} Gy, gamma {review.as_json()['gamma']['pass_percent']:.1f}%")
