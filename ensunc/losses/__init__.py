"""Each method's loss as a torch module. `ensunc.nn` publishes them, and `objectives/` uses them."""
