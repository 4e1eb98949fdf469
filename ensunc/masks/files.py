"""Decode a mask's file as class numbers on a grid."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ensunc.errors import InputError, format_list
from ensunc.inputs.images import bitmaps, dicom_objects, nifti
from ensunc.inputs.images.grid import Grid, turn
from ensunc.inputs.images.pixels import require_within_limits
from ensunc.inputs.images.scans import LPS_TO_RAS, import_optional
from ensunc.masks.classes import COLOUR, MaskClasses


class DecodedMask(NamedTuple):
    mask: np.ndarray
    grid: Grid
    # The names of the segments, if the file has any.
    segments: frozenset[str] = frozenset()


def decode_mask(name: str, data: bytes, classes: MaskClasses) -> DecodedMask:
    if dicom_objects.is_dicom(data):
        return _decode_segmentation(data, classes)
    if name.lower().endswith(nifti.SUFFIXES):
        return _decode_nifti(data, classes)
    mask = _decode_bitmap(data, classes)
    return DecodedMask(mask, Grid(mask.shape))


def _decode_bitmap(data: bytes, classes: MaskClasses) -> np.ndarray:
    image = bitmaps.open_bitmap(data)
    if image.format in ("JPEG", "MPO"):
        raise InputError("it is a JPEG, which blurs outlines; save it as PNG")
    pages = [
        classes.encode(_page_values(ImageOps.exif_transpose(page)))
        for page in bitmaps.each_page(image, "save each slice at the same size")
    ]
    return pages[0] if len(pages) == 1 else np.stack(pages)


def _page_values(page: Image.Image) -> np.ndarray:
    """A palette gives its indices, grey its levels, and any other colour a number of its own."""
    if page.mode not in ("RGB", "RGBA", "LA"):
        return np.asarray(page)
    red, green, blue, alpha = np.moveaxis(np.asarray(page.convert("RGBA")).astype(np.int64), 2, 0)
    is_grey = (red == green) & (green == blue)
    values = np.where(is_grey, red, COLOUR + (red << 16) + (green << 8) + blue) * (alpha > 0)
    # Some tools paint in black on a transparent layer.
    return alpha if not values.any() and np.ptp(alpha) else values


def _decode_nifti(data: bytes, classes: MaskClasses) -> DecodedMask:
    image, shape = nifti.open_nifti(data, "save it as one volume, with a value for each class")
    stored = nifti.affine_in_millimetres(image)
    mask, affine = turn(classes.encode(np.asarray(image.dataobj).reshape(shape)), stored)
    return DecodedMask(mask, Grid(mask.shape, affine, stored))


def _decode_segmentation(data: bytes, classes: MaskClasses) -> DecodedMask:
    header = dicom_objects.read_header(data)
    if header.get("Modality") != "SEG":
        raise InputError("it is DICOM, but not a segmentation; convert it to DICOM SEG or NIfTI")
    require_within_limits(1, header.Rows, header.Columns)
    highdicom = import_optional("highdicom")
    segmentation = highdicom.seg.Segmentation.from_dataset(
        dicom_objects.read_whole(data), copy=False
    )
    labels = {
        number: segmentation.get_segment_description(number).segment_label
        for number in segmentation.segment_numbers
    }
    if not classes.are_named and len(set(labels.values())) > 1:
        raise InputError(
            f"it has the segments {format_list(labels.values())}; list them as `classes`, or save "
            "each rater's outline in a file of its own"
        )
    numbers = np.zeros(max(labels) + 1, np.uint8)
    numbers[list(labels)] = [classes.number_of(label) for label in labels.values()]
    wanted = [number for number in labels if numbers[number]] or list(labels)[:1]
    sources = [uid for *_, uid in segmentation.get_source_image_uids()]
    geometry = segmentation.get_volume_geometry()
    if geometry is None and len(sources) != 1:
        raise InputError("its slices are not evenly spaced; convert it to NIfTI with its scan")
    options = {"segment_numbers": wanted, "combine_segments": True}
    try:
        if geometry is None:
            mask = numbers[segmentation.get_pixels_by_source_instance(sources, **options)[0]]
            return DecodedMask(mask, Grid(mask.shape), frozenset(labels.values()))
        require_within_limits(*geometry.spatial_shape)
        volume = segmentation.get_volume(**options)
    except RuntimeError as error:
        raise InputError(
            f"{str(error).rstrip('.')}; read overlapping segments one at a time, as with "
            "`classes={'tumour': 1, 'background': ['liver']}`"
        ) from error
    mask, affine = turn(numbers[volume.array], LPS_TO_RAS @ volume.affine)
    scan_pixels = len(sources) * header.Rows * header.Columns
    grid = Grid(mask.shape, affine, is_partial=True, scan_pixels=scan_pixels)
    return DecodedMask(mask, grid, frozenset(labels.values()))
