"""Several raters' outlines: reading them, their agreement, and their consensus."""
