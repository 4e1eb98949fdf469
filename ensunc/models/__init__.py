"""Networks and backbones, and the trained `Predictor` with its files."""
