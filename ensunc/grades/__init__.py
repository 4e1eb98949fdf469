"""Rater tables to votes, targets and splits."""
