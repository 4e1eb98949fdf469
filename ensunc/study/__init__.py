"""A study, from a `StudyConfig` to its results. `run.py` takes it through each of its steps."""
