"""The CT with SimpleITK, and every mask with rt-utils. Arguments: the CT's folder and the structure set."""

import sys

import SimpleITK as sitk
from rt_utils import RTStructBuilder

sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(sys.argv[1]))
structures = RTStructBuilder.create_from(sys.argv[1], sys.argv[2])
for name in structures.get_roi_names():
    structures.get_roi_mask_by_name(name)
