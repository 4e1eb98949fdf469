"""Sizes past which an input is refused before it is read. docs/limits.md lists them."""

TABLE_BYTES = 1 << 30
TABLE_CELLS = 50_000_000
JSON_DEPTH = 30
GRADES = 2_000
FINDINGS = 500
VOTE_CELLS = 500_000_000
CONFUSION_CELLS = 100_000_000
MEASURING_RATERS = 2_000
CATEGORIES = 1_000
IMAGE_BYTES = 1 << 30
PIXELS = 80_000_000
FRAMES = 2_000
VOXELS = 400_000_000
UNPACKED_BYTES = 200 << 30
# Real images and features never compress this much, but a zip bomb does.
PACKING_RATIO = 500
