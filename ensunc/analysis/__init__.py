"""Functions that turn a dataset of predictions into values for each case."""
