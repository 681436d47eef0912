"""A file's pixel data. Once they are described, reading them does not parse its header again."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset

from dosepred.dicom.reading import number, open_dataset, required
from dosepred.errors import InputError


@dataclass(frozen=True, slots=True)
class Pixels:
    """`dtype` is '' if they are compressed. `offset` is their place in the file, if they lie there as they are."""

    shape: tuple[int, int, int]
    dtype: str = ""
    unused_bits: int = 0
    offset: int | None = None
    modified_ns: int = 0

    @classmethod
    def of(cls, dataset: Dataset, path: Path, limit: int) -> "Pixels":
        shape = (int(number(dataset, "NumberOfFrames", 1)), required(dataset, "Rows"), required(dataset, "Columns"))
        if not 0 < math.prod(shape) <= limit:
            raise InputError(f"it claims {shape} pixels, and the limit is {limit:,}")
        element, syntax = dataset.get_item("PixelData", keep_deferred=True), dataset.file_meta.TransferSyntaxUID
        if element is None:
            raise InputError("it has no PixelData")
        if syntax.is_compressed:
            return cls(shape)
        if isinstance(element, RawDataElement) and not syntax.is_deflated:
            offset, length = element.value_tell, element.length
        else:
            offset, length = None, len(required(dataset, "PixelData"))
        bits, stored = required(dataset, "BitsAllocated"), required(dataset, "BitsStored")
        if bits not in (8, 16, 32) or not 0 < stored <= bits or not 0 <= length - math.prod(shape) * bits // 8 <= 1:
            raise InputError("its pixel data do not fit its header")
        order, kind = "<" if syntax.is_little_endian else ">", "i" if required(dataset, "PixelRepresentation") else "u"
        return cls(shape, f"{order}{kind}{bits // 8}", bits - stored, offset, path.stat().st_mtime_ns)

    def read(self, path: Path) -> np.ndarray:
        """The stored values as (frames, rows, columns)."""
        if not self.dtype:
            return _decompressed(open_dataset(path), path).reshape(self.shape)
        if path.stat().st_mtime_ns != self.modified_ns:
            raise InputError("it changed during the run")
        if self.offset is None:
            values = np.frombuffer(open_dataset(path).PixelData, self.dtype, math.prod(self.shape))
        else:
            values = np.fromfile(path, self.dtype, math.prod(self.shape), offset=self.offset)
        values = values.reshape(self.shape)
        return (values << self.unused_bits) >> self.unused_bits if self.unused_bits else values  # PS3.5 8.1.1


def _decompressed(dataset: Dataset, path: Path) -> np.ndarray:
    """SimpleITK decodes them with no GPL plug-in."""
    if dataset.file_meta.TransferSyntaxUID == uid.RLELossless:
        return dataset.pixel_array
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    reader.SetFileName(str(path))
    try:
        rescaled = sitk.GetArrayFromImage(reader.Execute())
    except RuntimeError:
        raise InputError("its compressed pixel data cannot be decoded") from None
    return (rescaled - number(dataset, "RescaleIntercept", 0)) / number(dataset, "RescaleSlope", 1)
