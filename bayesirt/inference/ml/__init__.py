"""Maximum likelihood: one calibration, one country fit, and the estimators made of them."""
