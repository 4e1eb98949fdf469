"""`DecodeOptions`: the choices that turn files into pixels, as runs and features files record them."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, cast, get_args

from ensunc.errors import InputError, require_one_of
from ensunc.hints import Crop, Decoding
from ensunc.inputs.images.windows import FULL, STORED, Windows


@dataclass(frozen=True)
class DecodeOptions:
    """`decoding` and `window` are None where no image was such that they mattered.

    The first release did not record the crop of networks that train end to end: it may be "any".
    """

    crop: Crop | Literal["any"] | None = None
    decoding: Decoding | None = None
    window: str | None = None
    # How many folders above its files a case lies; see `Grouping`.
    level: int | None = None

    def __post_init__(self) -> None:
        require_one_of("crop", self.crop, (None, "any", *get_args(Crop)))
        require_one_of("decoding", self.decoding, (None, *get_args(Decoding)))
        Windows.of(self.window)

    @classmethod
    def stored_in(
        cls, record: Mapping[str, object], crop: Literal["any"] | None = None
    ) -> "DecodeOptions":
        """What a record does not mention was done as in the first release."""
        return cls(
            cast(Crop | None, record.get("crop", crop)),
            cast(Decoding | None, record.get("decoding", "full")),
            cast(str | None, record.get("window", FULL)),
            cast(int | None, record.get("level", 0)),
        )

    def describe(self) -> list[str]:
        if self.window in (None, FULL):
            return []
        windows = Windows.of(self.window)
        spans = " and ".join(f"{c - w / 2:g} to {c + w / 2:g}" for c, w in windows.spans)
        parts = ["each file's own"] * windows.stored + [spans] * bool(spans)
        return [f"Window: {', or else '.join(parts)} (--window {self.window})."]

    def adopting(self, trained: "DecodeOptions") -> "DecodeOptions":
        """With the choices of training. It is an error to have made others."""
        if trained.crop != "any" and self.crop not in (None, trained.crop):
            raise InputError(
                f"These images have the crop {self.crop}, and those of training had "
                f"{trained.crop or 'none'}. Leave crop out."
            )
        self.require_like(trained, "These images have", "Leave it out, or read them")
        crop = self.crop if trained.crop == "any" else trained.crop
        window = self.window if trained.window in (None, STORED) else trained.window
        return DecodeOptions(crop, trained.decoding or self.decoding, window or trained.window)

    def require_like(self, trained: "DecodeOptions", subject: str, remedy: str) -> None:
        """Refuse a decoding or a window that is not the one of training."""
        for name in ("decoding", "window"):
            given, needed = getattr(self, name), getattr(trained, name)
            if given and needed and given != needed and not _both_stored(given, needed):
                flag = " ".join(map(shlex.quote, needed.split()))
                raise InputError(
                    f"{subject} the {name} {given}, and those of training had {needed}, which "
                    f"gives other pixels. {remedy} with --{name} {flag} ({name}={needed!r})."
                )


def _both_stored(given: str, needed: str) -> bool:
    """Whether one side had no file without a window of its own, and the other took files' too."""
    return STORED in (given, needed) and given.startswith(STORED) and needed.startswith(STORED)
