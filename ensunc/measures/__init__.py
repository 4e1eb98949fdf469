"""NumPy kernels: measures of spread, their decomposition, agreement and the bootstrap."""
