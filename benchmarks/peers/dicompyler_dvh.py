"""Every ROI's DVH with dicompyler-core. Arguments: the structure set and the dose."""

import sys

import pydicom
from dicompylercore import dvhcalc

structures, dose = map(pydicom.dcmread, sys.argv[1:3])
for roi in structures.StructureSetROISequence:
    dvhcalc.get_dvh(structures, dose, roi.ROINumber)
