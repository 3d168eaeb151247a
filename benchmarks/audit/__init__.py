"""Bias and coverage of every standard error and interval that bayesirt prints, on simulated data."""
