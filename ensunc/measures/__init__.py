"""Array kernels: spread, its split, mixtures of raters and distances."""
