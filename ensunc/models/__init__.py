"""Networks, backbones and preprocessing; the trained `Predictor` and its files."""
