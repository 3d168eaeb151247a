"""Posteriors by Laplace, ADVI and NUTS, in whitened coordinates."""
