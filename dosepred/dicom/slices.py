"""One CT slice: where it lies, and its Hounsfield units."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from dosepred.dicom.pixels import Pixels
from dosepred.dicom.reading import number, numbers
from dosepred.errors import InputError

AIR_HU, DENSEST_HU = -1000, 3071
MAX_SLICE_PIXELS = 4096 * 4096


@dataclass(frozen=True, slots=True)
class SliceImage:
    """`place` packs the position, the orientation and the pixel spacing, since a cohort holds many of these."""

    place: bytes
    slope: float
    intercept: float
    padding: tuple[int, ...]
    pixels: Pixels

    @classmethod
    def of(cls, dataset: Dataset, path: Path) -> "SliceImage":
        if number(dataset, "NumberOfFrames", 1) > 1:
            raise InputError("it is a multi-frame CT, and only one file per slice is read")
        slope, intercept = (float(numbers(dataset, key, 1)[0]) for key in ("RescaleSlope", "RescaleIntercept"))
        if not 0 < abs(slope) < 1e3 or abs(intercept) > 1e6:
            raise InputError("its rescale to Hounsfield units is impossible")
        pixels, padding = Pixels.of(dataset, path, MAX_SLICE_PIXELS), []
        if (value := dataset.get("PixelPaddingValue")) is not None:
            limits = value, dataset.get("PixelPaddingRangeLimit", value)
            padding = sorted(_as_stored(limit, dataset.PixelRepresentation) for limit in limits)
        keys = (("ImagePositionPatient", 3), ("ImageOrientationPatient", 6), ("PixelSpacing", 2))
        place = np.concatenate([numbers(dataset, *key) for key in keys]).tobytes()
        return cls(place, slope, intercept, tuple(padding), pixels)

    @property
    def position_mm(self) -> np.ndarray:
        return np.frombuffer(self.place)[:3]

    @property
    def layout(self) -> np.ndarray:
        """The orientation and the pixel spacing."""
        return np.frombuffer(self.place)[3:]

    def hu(self, path: Path) -> np.ndarray:
        stored = self.pixels.read(path)[0]
        hu = stored.astype(np.float32)
        if self.slope != 1:
            hu *= self.slope
        hu += self.intercept
        # Some scanners declare a padding value that tissue has too. Padding fills the corners.
        if self.padding and self.padding[0] <= stored[0, 0] <= self.padding[1]:
            hu[(stored >= self.padding[0]) & (stored <= self.padding[1])] = AIR_HU
        return hu.clip(AIR_HU, DENSEST_HU, out=hu).round(out=hu).astype(np.int16)


def _as_stored(value: int | bytes, signed: int) -> int:
    """A padding value has VR US or SS, and writers mix them up."""
    raw = value if isinstance(value, bytes) else (value & 0xFFFF).to_bytes(2, "little")
    return int.from_bytes(raw, "little", signed=bool(signed))
