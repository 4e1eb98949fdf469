"""Encoders, which turn a case's inputs into what an ensemble's members read."""
