"""Finding, linking, reading and writing DICOM objects. pydicom stays in here."""
