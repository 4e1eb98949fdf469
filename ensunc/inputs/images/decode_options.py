"""The options that turn image files into pixels, as runs and feature files record them."""

from dataclasses import dataclass
from typing import Final, Literal, get_args

from ensunc.errors import InputError, format_argument, require_one_of
from ensunc.hints import Crop, Decoding, DicomObjects, Plane
from ensunc.inputs.images.windows import FULL, STORED, Windows

# Format 2 read every DICOM object with pixels, and ignored its image type, padding and LUT shape.
FORMAT_2: Final = "format 2"
_MUST_MATCH = ("decoding", "window", "plane", "dicom")


@dataclass(frozen=True)
class DecodeOptions:
    """How images are decoded. An option is None if it is not given, or affects no image."""

    # "any" means unknown: format 1 does not record the crop of networks trained end to end.
    crop: Crop | Literal["any"] | None = None
    decoding: Decoding | None = None
    window: str | None = None
    # How many folders above its files a case lies; see `Grouping`.
    level: int | None = None
    plane: Plane | None = None
    dicom: DicomObjects | Literal["format 2"] | None = None

    def __post_init__(self) -> None:
        require_one_of("crop", self.crop, (None, "any", *get_args(Crop)))
        require_one_of("decoding", self.decoding, (None, *get_args(Decoding)))
        require_one_of("plane", self.plane, (None, *get_args(Plane)))
        if self.dicom != FORMAT_2:
            require_one_of("dicom", self.dicom, (None, *get_args(DicomObjects)))
        Windows.parse(self.window)

    def describe(self) -> list[str]:
        """A line about the window for a study's summary, or no lines if there is no window."""
        if self.window in (None, FULL):
            return []
        windows = Windows.parse(self.window)
        ranges = [
            f"{centre - width / 2:g} to {centre + width / 2:g}" for centre, width in windows.spans
        ]
        choices = ["each file's own"] if windows.prefer_header else []
        if ranges:
            choices.append(" and ".join(ranges))
        return [f"Window: {', or else '.join(choices)} ({format_argument('window', self.window)})."]

    def inherit_from(self, trained: "DecodeOptions") -> "DecodeOptions":
        """Fill in the options that were used in training, and refuse any that contradict them."""
        if trained.crop != "any" and self.crop not in (None, trained.crop):
            raise InputError(
                f"These images have the crop {self.crop}, and those of training had "
                f"{trained.crop or 'none'}. Leave `crop` out."
            )
        self.require_like(trained, "These images have", "Leave it out, or read them")
        crop = self.crop if trained.crop == "any" else trained.crop
        window = self.window if trained.window in (None, STORED) else trained.window
        return DecodeOptions(
            crop,
            trained.decoding or self.decoding,
            window or trained.window,
            plane=self.plane or trained.plane,
            dicom=self.dicom or trained.dicom,
        )

    def require_like(self, trained: "DecodeOptions", subject: str, remedy: str) -> None:
        """Refuse an option that would give other pixels than those of training."""
        for name in _MUST_MATCH:
            given = getattr(self, name)
            needed = getattr(trained, name)
            if given and needed and not _are_compatible(given, needed):
                raise InputError(
                    f"{subject} the {name} {given}, and those of training had {needed}, which "
                    f"gives other pixels. {remedy} with {format_argument(name, needed)}."
                )


def _are_compatible(given: str, needed: str) -> bool:
    """A bare "stored" means that every file had a window, so any fallback after it is the same."""
    if FORMAT_2 in (given, needed):  # No user can ask for it, and it seldom makes a difference.
        return True
    if STORED in (given, needed):
        return given.startswith(STORED) and needed.startswith(STORED)
    return given == needed
