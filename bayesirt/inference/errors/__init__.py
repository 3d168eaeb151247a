"""Sampling error, the design correction and link error."""
