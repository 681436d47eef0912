"""The DICOM objects that dosepred writes. highdicom has no radiotherapy classes, so they subclass its `SOPClass`."""

import io
import itertools
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from highdicom import SOPClass
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.tag import Tag

from dosepred.dicom.identity import Identity
from dosepred.geometry.beam import Beam
from dosepred.geometry.grid import Volume
from dosepred.geometry.roi import SAME_PLANE_MM, Roi
from dosepred.version import VERSION

RESEARCH_USE = "Research use only, not a medical device"
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
_CONTROL_POINT_DEG = 30
_COLOURS = ((230, 25, 75), (245, 130, 48), (255, 225, 25), (60, 180, 75), (70, 240, 240), (0, 130, 200), (145, 30, 180))


@dataclass(frozen=True)
class Origin:
    """Whose object this is, and what made it: a prediction or a simulation."""

    identity: Identity
    model_name: str
    label: str


class _Object(SOPClass):
    def __init__(self, origin: Origin, sop_class: str, modality: str, series_uid: str = "", number: int = 1) -> None:
        attributes = origin.identity.attributes
        super().__init__(
            study_instance_uid=uid.generate_uid(None),
            series_instance_uid=series_uid or uid.generate_uid(None),
            series_number=900,
            sop_instance_uid=uid.generate_uid(None),
            sop_class_uid=sop_class,
            instance_number=number,
            modality=modality,
            manufacturer="dosepred",
            manufacturer_model_name=origin.model_name,
            software_versions=VERSION,
            series_description=f"{origin.label}. {RESEARCH_USE}",
            specific_character_set=None if "".join(attributes.values()).isascii() else "ISO_IR 192",
        )
        self.OperatorsName = self.PositionReferenceIndicator = ""
        with warnings.catch_warnings(action="ignore"):  # they would quote the patient's name
            self.update(_item(**{keyword: value for keyword, value in attributes.items() if value}))

    def write(self, path: Path) -> None:
        encoded = io.BytesIO()  # pydicom would bury a full disk in a traceback
        with warnings.catch_warnings(action="ignore"):
            self.save_as(encoded, enforce_file_format=True)
        path.write_bytes(encoded.getbuffer())

    def _set_pixels(self, volume: Volume, stored: np.ndarray, z_mm: float) -> None:
        grid = volume.grid
        self.ImagePositionPatient = _decimals(*grid.origin_mm[:0:-1], z_mm)
        self.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        self.PixelSpacing = _decimals(*grid.spacing_mm[1:])
        (self.SliceThickness,) = _decimals(grid.spacing_mm[0])
        self.Rows, self.Columns = grid.shape[1:]
        self.SamplesPerPixel, self.PhotometricInterpretation = 1, "MONOCHROME2"
        self.BitsAllocated, self.BitsStored, self.HighBit = 16, 16, 15
        self.PixelRepresentation = int(stored.dtype.kind == "i")
        self.PixelData = stored.tobytes()


class CtSlice(_Object):
    def __init__(self, origin: Origin, hu: Volume, index: int, patient_position: str) -> None:
        super().__init__(origin, uid.CTImageStorage, "CT", origin.identity.ct_series_uid, index + 1)
        z_mm, instance = origin.identity.ct_slices[index]
        self.file_meta.MediaStorageSOPInstanceUID = self.SOPInstanceUID = uid.UID(instance)
        self.ImageType, self.PatientPosition = ["DERIVED", "SECONDARY", "AXIAL"], patient_position
        self.BodyPartExamined = "CHEST"
        self.KVP = self.AcquisitionNumber = None
        self.RescaleSlope, self.RescaleIntercept = 1, 0
        self._set_pixels(hu, hu.values[index].astype("<i2"), z_mm)


class RtDose(_Object):
    def __init__(self, origin: Origin, dose_gy: Volume, plan: Dataset, comments: str = "") -> None:
        super().__init__(origin, uid.RTDoseStorage, "RTDOSE")
        self.DoseUnits, self.DoseType, self.DoseSummationType = "GY", "PHYSICAL", "PLAN"
        if not comments.isascii():
            self.SpecificCharacterSet = "ISO_IR 192"
        self.DoseComment, self.ImageComments = f"{origin.label}. {RESEARCH_USE}", comments
        self.ReferencedRTPlanSequence = [_reference(plan.SOPClassUID, plan.SOPInstanceUID)]
        (scaling,) = _decimals(max(float(dose_gy.values.max()), 1e-6) / 65_500)
        self.DoseGridScaling = scaling
        stored = np.divide(dose_gy.values, float(scaling), dtype=np.float64).round().astype("<u2")
        z_mm = dose_gy.grid.centres_mm(0)
        self.NumberOfFrames, self.GridFrameOffsetVector = len(z_mm), _decimals(*(z_mm - z_mm[0]))
        self.FrameIncrementPointer = Tag("GridFrameOffsetVector")
        self._set_pixels(dose_gy, stored, z_mm[0])


class RtPlan(_Object):
    """An unapproved plan with beam geometry and a prescription. With no monitor units it cannot be delivered."""

    def __init__(
        self,
        origin: Origin,
        beams: Sequence[Beam],
        prescriptions_gy: Sequence[tuple[str, float]],
        fractions: int | None,
    ) -> None:
        super().__init__(origin, uid.RTPlanStorage, "RTPLAN")
        self.RTPlanLabel, self.PlanIntent, self.ApprovalStatus = origin.label, "RESEARCH", "UNAPPROVED"
        self.RTPlanDescription = f"{RESEARCH_USE}. Jaw positions are placeholders."
        self.RTPlanDate, self.RTPlanTime = self.InstanceCreationDate, self.InstanceCreationTime
        self.RTPlanGeometry = "TREATMENT_DEVICE"
        if structure_set := origin.identity.structure_set_uid:
            self.RTPlanGeometry = "PATIENT"
            self.ReferencedStructureSetSequence = [_reference(uid.RTStructureSetStorage, structure_set)]
        if not all(name.isascii() for name, _ in prescriptions_gy):
            self.SpecificCharacterSet = "ISO_IR 192"
        self.DoseReferenceSequence = [
            _item(
                DoseReferenceNumber=n,
                DoseReferenceStructureType="SITE",
                DoseReferenceDescription=name.replace("\\", "/")[:64],
                DoseReferenceType="TARGET",
                TargetPrescriptionDose=_decimals(dose),
            )
            for n, (name, dose) in enumerate(prescriptions_gy, 1)
        ]
        group = _item(
            FractionGroupNumber=1,
            NumberOfFractionsPlanned=fractions,
            NumberOfBeams=len(beams),
            NumberOfBrachyApplicationSetups=0,
        )
        self.FractionGroupSequence = [group]
        if beams:
            numbered = list(enumerate(beams, 1))
            group.ReferencedBeamSequence = [_item(ReferencedBeamNumber=n) for n, _ in numbered]
            self.PatientSetupSequence = [
                _item(PatientSetupNumber=n, PatientPosition=beam.patient_position) for n, beam in numbered
            ]
            self.BeamSequence = [_beam_item(n, beam) for n, beam in numbered]


class RtStructureSet(_Object):
    def __init__(self, origin: Origin, rois: Sequence[Roi]) -> None:
        super().__init__(origin, uid.RTStructureSetStorage, "RTSTRUCT")
        identity = origin.identity
        self.StructureSetLabel, self.ApprovalStatus = origin.label, "UNAPPROVED"
        self.StructureSetDate, self.StructureSetTime = self.InstanceCreationDate, self.InstanceCreationTime
        frame = _item(FrameOfReferenceUID=self.FrameOfReferenceUID)
        if identity.ct_slices:
            images = [_reference(uid.CTImageStorage, image) for _, image in identity.ct_slices]
            study = _reference(_STUDY_CLASS, self.StudyInstanceUID)
            study.RTReferencedSeriesSequence = [
                _item(SeriesInstanceUID=identity.ct_series_uid, ContourImageSequence=images)
            ]
            frame.RTReferencedStudySequence = [study]
        self.ReferencedFrameOfReferenceSequence = [frame]
        self.StructureSetROISequence, self.ROIContourSequence, self.RTROIObservationsSequence = [], [], []
        for n, roi in enumerate(rois, 1):
            self.StructureSetROISequence.append(
                _item(
                    ROINumber=n,
                    ReferencedFrameOfReferenceUID=self.FrameOfReferenceUID,
                    ROIName=roi.name,
                    ROIGenerationAlgorithm="AUTOMATIC",
                )
            )
            drawing = _item(ReferencedROINumber=n, ROIDisplayColor=list(_COLOURS[(n - 1) % len(_COLOURS)]))
            if roi.slabs:
                drawing.ContourSequence = [_contour(identity, s.z_mm, p) for s in roi.slabs for p in s.polygons]
            self.ROIContourSequence.append(drawing)
            self.RTROIObservationsSequence.append(
                _item(ObservationNumber=n, ReferencedROINumber=n, RTROIInterpretedType=roi.kind, ROIInterpreter="")
            )


def _contour(identity: Identity, z_mm: float, polygon: np.ndarray) -> Dataset:
    item = _item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(polygon))
    if images := [image for z, image in identity.ct_slices if abs(z - z_mm) <= SAME_PLANE_MM]:
        item.ContourImageSequence = [_reference(uid.CTImageStorage, images[0])]
    # pydicom would make and check an object for each number, which takes a hundred times as long.
    data = "\\".join(f"{x:.2f}\\{y:.2f}\\{z_mm:.4f}" for x, y in polygon.tolist()).encode()
    data += b" " * (len(data) % 2)
    item["ContourData"] = RawDataElement(Tag("ContourData"), "DS", len(data), data, 0, True, True)
    item.set_original_encoding(True, True, "iso8859")
    return item


def _beam_item(number: int, beam: Beam) -> Dataset:
    angles = [beam.path_deg[0]]
    for start, end in itertools.pairwise(beam.path_deg):
        angles += np.linspace(start, end, math.ceil(abs(end - start) / _CONTROL_POINT_DEG) + 1)[1:].tolist()
    angles = angles if len(angles) > 1 else angles * 2
    directions = [{1: "CW", 0: "NONE", -1: "CC"}[int(sign)] for sign in np.sign(np.diff(angles, append=angles[-1]))]
    points = [
        _item(
            ControlPointIndex=i,
            CumulativeMetersetWeight=None,
            GantryAngle=_decimals(round(angle, 4) % 360),
            GantryRotationDirection=direction,
        )
        for i, (angle, direction) in enumerate(zip(angles, directions, strict=True))
    ]
    first = _item(
        NominalBeamEnergy=_decimals(beam.energy_mv),
        BeamLimitingDevicePositionSequence=[
            _item(RTBeamLimitingDeviceType=jaw, LeafJawPositions=[-50, 50]) for jaw in "XY"
        ],
        BeamLimitingDeviceAngle=0,
        BeamLimitingDeviceRotationDirection="NONE",
        PatientSupportAngle=_decimals(beam.couch_deg),
        PatientSupportRotationDirection="NONE",
        TableTopEccentricAngle=0,
        TableTopEccentricRotationDirection="NONE",
        TableTopVerticalPosition=None,
        TableTopLongitudinalPosition=None,
        TableTopLateralPosition=None,
        IsocenterPosition=_decimals(*beam.isocenter_mm),
    )
    points[0].update(first)
    return _item(
        BeamNumber=number,
        BeamName=f"G{beam.gantry_deg:.4g}",
        BeamType="DYNAMIC" if beam.arc_deg else "STATIC",
        RadiationType="PHOTON",
        TreatmentDeliveryType="TREATMENT",
        TreatmentMachineName="",
        SourceAxisDistance=_decimals(beam.sad_mm),
        BeamLimitingDeviceSequence=[_item(RTBeamLimitingDeviceType=jaw, NumberOfLeafJawPairs=1) for jaw in "XY"],
        ReferencedPatientSetupNumber=number,
        NumberOfWedges=0,
        NumberOfCompensators=0,
        NumberOfBoli=0,
        NumberOfBlocks=0,
        NumberOfControlPoints=len(points),
        ControlPointSequence=points,
    )


def _item(**values: Any) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item


def _reference(sop_class: str, sop_instance: str) -> Dataset:
    return _item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=sop_instance)


def _decimals(*values: float) -> list[str]:
    """Decimal strings of at most 16 characters."""
    return [f"{value:.9g}" for value in values]
