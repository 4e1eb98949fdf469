"""The one training loop, where it runs, and `Ensemble`."""
