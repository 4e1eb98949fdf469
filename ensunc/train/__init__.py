"""Networks, objectives, the one training loop and `Ensemble`."""
