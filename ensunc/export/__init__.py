"""A trained ensemble as one torch module, and as a file that runs without ensunc."""
