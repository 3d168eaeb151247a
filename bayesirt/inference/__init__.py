"""Estimators, their sampling error and their diagnostics."""
