"""The marginal likelihood of item responses: one kernel for every estimator."""
