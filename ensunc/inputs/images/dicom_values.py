"""Turn a DICOM file's stored values into measurements, and find how they are to be displayed.

The rules are those of DICOM PS3.3, C.11, and pydicom applies them.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ensunc.inputs.images.scans import HeaderWindow, LinearWindow, import_optional

if TYPE_CHECKING:
    from pydicom import Dataset


class VoiWindow(NamedTuple):
    centre: float
    width: float
    function: str

    def apply(self, values: np.ndarray) -> np.ndarray:
        ds = import_optional("pydicom").Dataset()
        ds.PhotometricInterpretation = "MONOCHROME2"
        ds.BitsStored, ds.PixelRepresentation = 1, 0  # The result is then from 0 to 1.
        ds.WindowCenter, ds.WindowWidth, ds.VOILUTFunction = self
        apply_windowing = import_optional("pydicom.pixels").apply_windowing
        with np.errstate(over="ignore"):  # It works in float64, so it gets one frame at a time.
            return np.stack([apply_windowing(frame, ds).astype(np.float32) for frame in values])


class VoiTable(NamedTuple):
    first_value: int
    table: np.ndarray
    white: int

    def apply(self, values: np.ndarray) -> np.ndarray:
        ds = import_optional("pydicom").Dataset()
        ds.VOILUTSequence = [_table_item(self.first_value, self.table)]
        inputs = values.round().clip(self.first_value, self.first_value + len(self.table) - 1)
        shown = import_optional("pydicom.pixels").apply_voi(inputs.astype(np.int32), ds)
        return shown / np.float32(self.white)


def _table_entries(item: "Dataset", ds: "Dataset") -> np.ndarray:
    """Entries of 8 bits are packed two to a word, which pydicom does not expect (C.11.2.1.1)."""
    count, _, bits = item.LUTDescriptor
    count = count or 1 << 16
    words = item.LUTData
    if isinstance(words, bytes):
        words = np.frombuffer(
            words, "<u2" if ds.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        )
    entries = np.ravel(words).astype("<u2")
    return entries.view(np.uint8)[:count] if bits <= 8 and len(entries) < count else entries


def _table_item(first_value: int, entries: np.ndarray) -> "Dataset":
    item = import_optional("pydicom").Dataset()
    item.add_new("LUTDescriptor", "SL", [len(entries), first_value, 16])
    item.add_new("LUTData", "US", entries.tolist())
    return item


def functional_group(ds: "Dataset", frame: int, sequence: str) -> "Dataset":
    """Find a frame's tags: in `sequence` for an enhanced multi-frame file, or else at the top."""
    per_frame = ds.get("PerFrameFunctionalGroupsSequence") or []
    shared = ds.get("SharedFunctionalGroupsSequence") or []
    for group in (*per_frame[frame : frame + 1], *shared):
        if group.get(sequence):
            return group.get(sequence)[0]
    return ds


def read_floats(ds: "Dataset", tag: str) -> np.ndarray:
    value = ds.get(tag)
    return np.array([] if value is None or value == "" else value, dtype=float).ravel()


def rescale(ds: "Dataset", frame: int, stored: np.ndarray) -> np.ndarray:
    """Convert stored values to the modality's units, such as Hounsfield units."""
    group = functional_group(ds, frame, "PixelValueTransformationSequence")
    rules = import_optional("pydicom").Dataset()
    rules.RescaleSlope = group.get("RescaleSlope") or 1
    rules.RescaleIntercept = group.get("RescaleIntercept") or 0
    if tables := group.get("ModalityLUTSequence"):
        first_value = tables[0].LUTDescriptor[1]
        rules.ModalityLUTSequence = [_table_item(first_value, _table_entries(tables[0], ds))]
        stored = stored.astype(np.int32)
    return import_optional("pydicom.pixels").apply_modality_lut(stored, rules).astype(np.float32)


def find_padding(ds: "Dataset", stored: np.ndarray) -> np.ndarray | None:
    """Mark the pixels that only fill the image out to a rectangle (C.7.5.1.1.2)."""
    ends = [ds.get(tag) for tag in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if not isinstance(ends[0], int) or stored.dtype.kind == "f":
        return None
    # Some files give a negative value as an unsigned one.
    values = np.array([end for end in ends if isinstance(end, int)])
    if stored.dtype == np.int16:
        values = values.astype(np.int16)
    return (stored >= values.min()) & (stored <= values.max())


def is_inverted(ds: "Dataset") -> bool:
    """MONOCHROME1 and INVERSE describe the same inversion, so it is applied once (C.7.6.1)."""
    colours = ds.get("PhotometricInterpretation")
    is_inverse = ds.get("PresentationLUTShape") == "INVERSE"
    return colours == "MONOCHROME1" or (colours == "MONOCHROME2" and is_inverse)


def bits_stored(ds: "Dataset") -> int:
    return min(32, int(ds.get("BitsStored") or ds.BitsAllocated))


def full_range(ds: "Dataset") -> LinearWindow:
    levels = 2 ** bits_stored(ds)
    lowest = -(levels // 2) if ds.get("PixelRepresentation") else 0  # 1 means signed.
    return LinearWindow.between(*rescale(ds, 0, np.array([lowest, lowest + levels - 1])))


def display_window(ds: "Dataset", frame: int) -> HeaderWindow | None:
    """Return the frame's first VOI lookup table or window."""
    group = functional_group(ds, frame, "FrameVOILUTSequence")
    if tables := group.get("VOILUTSequence"):
        _, first_value, bits = tables[0].LUTDescriptor
        entries = _table_entries(tables[0], ds)
        return VoiTable(first_value, entries, max(2**bits - 1, int(entries.max())))
    centres, widths = read_floats(group, "WindowCenter"), read_floats(group, "WindowWidth")
    if not len(centres) or not len(widths) or widths[0] <= 0:
        return None
    function = group.get("VOILUTFunction") or "LINEAR"
    # LINEAR is not defined below a width of 1, and LINEAR_EXACT is (C.11.2.1.3.2).
    if function != "SIGMOID" and (function != "LINEAR" or widths[0] < 1):
        function = "LINEAR_EXACT"
    return VoiWindow(float(centres[0]), float(widths[0]), function)
