"""The dataset of an ensemble's predictions, and its NetCDF file."""
