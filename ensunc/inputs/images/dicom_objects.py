"""Read the start of a DICOM file, and decide from it whether the file is a source image.

A segmentation or a screen capture that lies beside a scan can show what the raters answered.
"""

import io
import re
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ensunc.errors import InputError
from ensunc.inputs.images.scans import import_optional
from ensunc.storage import limits

if TYPE_CHECKING:
    from pydicom import Dataset

# The storage classes of PS3.4, B.5 that hold what a device acquired, by the end of their UIDs.
_STORAGE = "1.2.840.10008.5.1.4.1.1."
_SOURCE_CLASSES = {
    "radiography and mammography": "1 1.1 1.1.1 1.2 1.2.1 1.3 1.3.1 13.1.3 13.1.4 13.1.5",
    "angiography and fluoroscopy": "12.1 12.1.1 12.2 12.2.1 12.3 13.1.1 13.1.2",
    "CT": "2 2.1 2.2",
    "MR": "4 4.1 4.3 4.4",
    "ultrasound and photoacoustics": "3 3.1 6 6.1 6.2 6.3",
    "nuclear medicine and PET": "5 20 128 128.1 130",
    "portal imaging": "481.1 481.23 481.24",
    "intravascular OCT": "14.1 14.2",
    "endoscopy and photography": "77.1 77.2 77.1.1 77.1.1.1 77.1.4 77.1.4.1 77.1.7",
    "microscopy": "77.1.2 77.1.2.1 77.1.3 77.1.6 77.1.8 77.1.9",
    "ophthalmology": "77.1.5.1 77.1.5.2 77.1.5.4 77.1.5.5 77.1.5.6 77.1.5.7",
}
SOURCE_UIDS = {_STORAGE + end for ends in _SOURCE_CLASSES.values() for end in ends.split()}
_SECONDARY_CAPTURE_UIDS = {_STORAGE + end for end in ("7", "7.1", "7.2", "7.3", "7.4")}
# The values of Image Type that mark something other than the examination's own images.
_OTHER_IMAGE_TYPES = {
    "LOCALIZER": "localizer",
    "SCREEN SAVE": "screen capture",
    "SCREEN CAPTURE": "screen capture",
    "DOSE_INFO": "screen capture",
    "CT_SOM5 PROT": "screen capture",
}
# MR has no image type for a localizer, so only its description tells.
_MR_LOCALIZER = re.compile(r"locali[sz]er|scout|^survey$|pl(ane)?.?loc\b", re.IGNORECASE)
_SECONDARY = "secondary capture"
_LAST_HEADER_TAG = 0x0028_0100
_INFLATED_AT_ONCE = 1 << 24


def is_dicom(data: bytes) -> bool:
    return data[128:132] == b"DICM"


def _read_meta(data: bytes) -> tuple["Dataset", bytes | None]:
    """Return the file's meta information and, if the rest is deflated, that rest."""
    pydicom = import_optional("pydicom")
    if not is_dicom(data):
        return pydicom.Dataset(), None
    file = io.BytesIO(data)
    file.seek(132)
    meta = pydicom.filereader.read_dataset(
        file, False, True, stop_when=lambda tag, *_: tag.group != 2
    )
    is_deflated = meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian
    return meta, file.read() if is_deflated else None


def read_header(data: bytes) -> "Dataset":
    """Read as far as the image's size. pydicom alone would first inflate a deflated file whole."""
    reader = import_optional("pydicom.filereader")
    meta, deflated = _read_meta(data)

    def is_past_header(tag: int, *_: object) -> bool:
        return tag > _LAST_HEADER_TAG

    if deflated is None:
        header = reader.read_partial(io.BytesIO(data), is_past_header, force=True)
    else:
        start = zlib.decompressobj(-zlib.MAX_WBITS).decompress(deflated, _INFLATED_AT_ONCE)
        header = reader.read_dataset(io.BytesIO(start), False, True, stop_when=is_past_header)
    is_unsure = "Rows" not in header or not header.get("SOPClassUID")  # It may be cut short.
    if is_unsure and meta.get("MediaStorageSOPClassUID"):
        header.SOPClassUID = meta.MediaStorageSOPClassUID
    return header


def read_whole(data: bytes) -> "Dataset":
    pydicom = import_optional("pydicom")
    _, deflated = _read_meta(data)
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while deflated and not inflater.eof:
        size += len(inflater.decompress(deflated, _INFLATED_AT_ONCE))
        deflated = inflater.unconsumed_tail
        if size > limits.IMAGE_BYTES:
            raise InputError("it inflates to more than 1 GiB; crop or thin it")
    ds = pydicom.dcmread(io.BytesIO(data), force=True)
    if "TransferSyntaxUID" not in ds.file_meta:  # Old files have no preamble.
        ds.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return ds


def image_types(header: "Dataset") -> set[str]:
    types = header.get("ImageType") or []
    return {str(value).strip().upper() for value in ([types] if isinstance(types, str) else types)}


def _kind_of(name: str, header: "Dataset") -> str | None:
    """Say what an object is, or return None if it is a source image."""
    uid = header.get("SOPClassUID")
    if "Rows" not in header and (not uid or uid in SOURCE_UIDS | _SECONDARY_CAPTURE_UIDS):
        raise InputError(f"{name} is cut short, or is not DICOM")
    for image_type in sorted(image_types(header) & _OTHER_IMAGE_TYPES.keys()):
        return _OTHER_IMAGE_TYPES[image_type]
    if header.get("Modality") == "MR" and _MR_LOCALIZER.search(
        str(header.get("SeriesDescription"))
    ):
        return "localizer"
    if uid in SOURCE_UIDS:
        return None
    if not uid or not uid.keyword:
        return _SECONDARY if "Rows" in header else "private object"
    return _SECONDARY if uid in _SECONDARY_CAPTURE_UIDS else uid.name.removesuffix(" Storage")


def find_other_objects(headers: Mapping[str, "Dataset"], has_other_images: bool) -> dict[str, str]:
    """Name the kind of each of a case's files that is not a source image.

    Many public data sets store their images as secondary captures, or under a private class, so
    those count as source images in a case that has no others.
    """
    kinds = {name: _kind_of(name, header) for name, header in headers.items()}
    accepted = {None} if has_other_images or None in kinds.values() else {_SECONDARY}
    return {name: str(kind) for name, kind in kinds.items() if kind not in accepted}
