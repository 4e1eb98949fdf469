"""Datasets of an ensemble's predictions: building, reading and combining them."""
