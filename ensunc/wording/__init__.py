"""Sentences and printed tables, made from results that are already computed."""
