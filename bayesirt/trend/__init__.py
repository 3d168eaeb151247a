"""Trends between cycles: linking, link errors and trend tables."""
