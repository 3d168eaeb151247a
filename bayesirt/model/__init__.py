"""What a specification means for a data set, up to its PyMC model."""
