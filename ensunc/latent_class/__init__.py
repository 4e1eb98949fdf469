"""Array kernels for the latent true grade: raters' habits, labels and the next reading."""
