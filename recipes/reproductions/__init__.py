"""Published experiments, each rerun by a short script on the public API."""
