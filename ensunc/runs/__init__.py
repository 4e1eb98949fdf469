"""The run folder, in which a study stores its plan, its ensembles and its results."""
