"""Grids, volumes, beams and contours, in DICOM patient coordinates (LPS) and millimetres."""
