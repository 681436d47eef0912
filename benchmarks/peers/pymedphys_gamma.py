"""Prints pymedphys's pass rate, and the seconds of a call after numba has compiled.

Arguments: two RTDOSE files, the dose percentage, the distance in mm, and local or global.
"""

import sys
import time

import numpy as np
import pydicom
import pymedphys

doses = [part for path in sys.argv[1:3] for part in pymedphys.dicom.zyx_and_dose_from_dataset(pydicom.dcmread(path))]
for cutoff in (99, 10):
    start = time.perf_counter()
    gamma = pymedphys.gamma(
        *doses, float(sys.argv[3]), float(sys.argv[4]), cutoff, max_gamma=1.1, local_gamma=sys.argv[5] == "local"
    )
print(100 * np.mean(gamma[~np.isnan(gamma)] <= 1), time.perf_counter() - start)
