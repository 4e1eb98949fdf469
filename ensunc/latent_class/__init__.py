"""A latent class model of raters: true grades, confusion matrices and the value of a reading."""
