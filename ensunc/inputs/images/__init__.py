"""Image and scan files, decoded to arrays of pixels."""
