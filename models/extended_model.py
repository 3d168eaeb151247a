"""Extending the PyMC model: a new quantity, and outside knowledge as an extra likelihood term."""

import arviz as az
import pymc as pm

import bayesirt as bi

data = bi.simulate_pisa2018(students=1500, countries=3).assessment()
with bi.build_model(data, bi.Spec(dif="none")) as model:
    means = model["country_mean"]
    pm.Deterministic("range_of_means", means.max() - means.min())
    # Suppose that another study put the second country 5 points below the third, with a standard error of 4.
    pm.Normal("other_study", means[1] - means[2], 4, observed=-5)

if __name__ == "__main__":
    # These draws are not corrected for the survey design; those of bi.fit are.
    draws = pm.sample(model=model, random_seed=1)
    print("Simulated data", az.summary(draws, var_names=["country_mean", "range_of_means"]), sep="\n")
