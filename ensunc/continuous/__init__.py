"""Raters' continuous measurements: their agreement, their offsets and their consensus."""
