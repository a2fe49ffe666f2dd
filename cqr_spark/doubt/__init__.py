"""Rows that are unlike those that a model has seen: finding them, and giving them intervals that still cover."""
