"""Images and features to arrays."""
