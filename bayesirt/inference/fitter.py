"""Fitting any specification to one domain in one cycle, reusing what specifications share."""

import zlib
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from bayesirt.data.assessment import Assessment
from bayesirt.errors import FitError, InputError, listing
from bayesirt.inference.estimate import Estimate
from bayesirt.inference.item_fit import flags, item_fit
from bayesirt.inference.link_error import invariant_link_error
from bayesirt.inference.linking import linked_estimate
from bayesirt.inference.ml import Calibration, calibrate, fit_countries, two_step_estimate
from bayesirt.inference.tree import result_tree
from bayesirt.model.hierarchy import Hierarchy
from bayesirt.model.problem import Problem, Sample
from bayesirt.model.regression import read_variables
from bayesirt.model.version import data_version
from bayesirt.spec.factors import LEAST_ANSWERS, Spec
from bayesirt.spec.options import Options
from bayesirt.spec.trend import TrendSpec

if TYPE_CHECKING:
    from bayesirt.inference.bayes import Posterior

FLAGGING_SPEC = Spec(model="2PL", dif="none", missing="omitted-wrong", items="all", positions="all")


class Fit(NamedTuple):
    tree: xr.DataTree
    problem: Problem
    estimate: Estimate


class Fitter:
    """Keeps the last version of the data and its calibrations, so fit specifications in the order of their versions."""

    def __init__(self, data: Assessment, options: Options) -> None:
        if len(data.parts) > 1:
            raise InputError(
                "These data hold several domains or cycles, which are never merged. Fit one, as in "
                f"data.select(domain={data.domains[0] or None!r}, cycle={data.cycles[0] or None!r}), or use run."
            )
        self.data, self.options = data, options
        self.variables = read_variables(data, options.covariates, data.settings.groups)
        self._sample: dict[tuple[str, str, str], Sample] = {}
        self._calibrations: dict[str, Calibration] = {}

    @cached_property
    def item_fit(self) -> xr.Dataset:
        """RMSD and MD under the 2PL with no DIF, covariates or fixed items. Every specification's flags come from it."""
        plain = self
        if self.variables or self.options.fixed_items:
            data = replace(self.data, settings=self.data.settings.replace(groups=()))
            plain = Fitter(data, Options(calibration_sample=self.options.calibration_sample))
        problem = plain.problem(FLAGGING_SPEC)
        calibration = plain.calibration(problem)
        fits = fit_countries(problem, calibration)
        if not all(fit.converged for fit in (calibration.fit, *fits)):
            raise FitError("The 2PL from which flags come did not converge.")
        return item_fit(problem, [fit.at.point for fit in fits], [fit.likelihood.nodes for fit in fits])

    def problem(self, spec: Spec) -> Problem:
        spec.check(self.data)
        # With one country there is nobody to differ from.
        alone = len(self.data.countries) == 1 and not self.options.fixed_items
        spec = Spec.stored([*(spec.levels | {"dif": "none"}).values()]) if alone else spec
        over = flags(self.item_fit, spec.cutoff) if spec.cutoff else None
        if spec.version not in self._sample:
            self._sample = {spec.version: Sample(data_version(self.data, *spec.version), self.variables, self.options)}
            self._calibrations = {}
        sample = self._sample[spec.version]
        flagged = np.zeros(sample.version.answers.shape, bool)
        if over is not None:
            flagged = over.reindex(item=sample.version.item_names, fill_value=False).values & (
                sample.version.answers > 0
            )
        problem = Problem(sample, spec, flagged)
        problem.check_links()
        return problem

    def calibration(self, problem: Problem) -> Calibration:
        if problem.spec.model not in self._calibrations:
            self._calibrations[problem.spec.model] = calibrate(problem)
        return self._calibrations[problem.spec.model]

    def posterior(self, problem: Problem) -> "Posterior":
        from bayesirt.inference.bayes import Posterior  # PyMC takes seconds to import, and ML does not need it

        return Posterior(Hierarchy(problem))

    def estimate(
        self, problem: Problem, method: str, rng: np.random.Generator, *, self_check: bool, brief: bool
    ) -> Estimate:
        if method != "ml":
            return self.posterior(problem).estimate(method, rng, self_check=self_check, brief=brief)
        return (linked_estimate if problem.spec.dif_everywhere else two_step_estimate)(
            problem, self.calibration(problem)
        )

    def link_error(self, spec: Spec) -> xr.Dataset:
        """For a specification whose intervals do not hold it."""
        problem = self.problem(spec)
        return problem.figures.labelled(invariant_link_error(problem, self.calibration(problem)))

    def fit(self, spec: Spec, method: str, seed: int, *, brief: bool = False, self_check: bool = True) -> Fit:
        """The result, converged or not: the tree's attributes say which."""
        problem, rng = self.problem(spec), generator(seed, spec, method)
        estimate = self.estimate(problem, method, rng, self_check=self_check, brief=brief)
        tree = result_tree(problem, estimate, rng, brief=brief)
        notes = list(problem.version.notes)
        if problem.spec.cutoff:
            thin = self.item_fit["answers"].where(
                (self.item_fit["answers"] > 0) & (self.item_fit["answers"] < LEAST_ANSWERS)
            )
            if cells := [":".join(cell) for cell in thin.to_series().dropna().index]:
                notes.append(
                    f"{len(cells)} cell(s) with under {LEAST_ANSWERS} answers were not flagged: {listing(cells, 4)}."
                )
        tree.attrs = spec.levels | estimate.attributes(method, seed, notes)
        tree.attrs |= {
            "scale": problem.figures.scale.label,
            "sampling_error": self.data.design.label,
            "students": len(problem.version.students),
        }
        return Fit(tree, problem, estimate)


def generator(seed: int, spec: Spec | TrendSpec, method: str) -> np.random.Generator:
    """Random numbers that the specification alone decides, so that no result depends on the order of work."""
    return np.random.default_rng([seed, zlib.crc32(f"{spec.label} {method}".encode())])
