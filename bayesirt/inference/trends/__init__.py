"""Trends: the same calibration, country fit and posterior, on answers with a cycle axis."""
