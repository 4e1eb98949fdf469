"""Ways to train on your own data. Each is one script and its config, to copy and edit."""
