"""A dataset in, values per case out."""
