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
from bayesirt.inference.flagging import Flags
from bayesirt.inference.invariance import add_invariance_errors
from bayesirt.inference.linking import linked_estimate
from bayesirt.inference.ml import Calibration, calibrate, fit_countries, two_step_estimate
from bayesirt.inference.tree import empty_notes, result_tree
from bayesirt.model.calibration_choice import default_calibration
from bayesirt.model.hierarchy import Hierarchy
from bayesirt.model.problem import Problem, Sample
from bayesirt.model.regression import read_variables, regression_notes
from bayesirt.model.version import Version, data_version
from bayesirt.spec.factors import LEAST_ANSWERS, Spec
from bayesirt.spec.options import Options
from bayesirt.spec.trend import TrendSpec

if TYPE_CHECKING:
    from bayesirt.inference.bayes import Posterior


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
        self._calibrations: dict[tuple[str, str], Calibration] = {}
        self._flags: dict[Spec, Flags] = {}

    @cached_property
    def _default_calibration(self) -> str:
        return default_calibration(self.data)

    def _resolved(self, spec: Spec) -> Spec:
        """With a calibration, and without DIF where one country has nobody to differ from."""
        alone = len(self.data.countries) == 1 and not self.options.fixed_items
        calibration = spec.calibration or self._default_calibration
        return Spec.stored(spec.levels | {"calibration": calibration} | ({"dif": "none"} if alone else {}))

    def flags(self, spec: Spec) -> Flags:
        """The fit from which flags come: all answers, with no DIF or covariates, under the 2PL or the fixed items."""
        model = spec.model if self.options.fixed_items else "2PL"
        flagging = Spec(model=model, dif="none", calibration=self._resolved(spec).calibration)
        if flagging not in self._flags:
            plain = self
            if self.variables:
                data = replace(self.data, settings=self.data.settings.replace(groups=()))
                plain = Fitter(data, self.options.replace(covariates=()))
            problem = plain.problem(flagging)
            calibration = plain.calibration(problem)
            fits = fit_countries(problem, calibration)
            if not all(fit.converged for fit in (calibration.fit, *fits)):
                raise FitError(f"The {model} from which flags come did not converge.")
            self._flags[flagging] = Flags(problem, fits)
        return self._flags[flagging]

    def _version(self, spec: Spec) -> Version:
        """A fixed item keeps all its published categories, even where this version has no answer in the highest."""
        version = data_version(self.data, *spec.version)
        fixed = {name.casefold() for name in self.options.fixed_items}
        is_fixed = [name.casefold() in fixed for name in version.item_names]
        published_top = self.data.dataset["top_score"].values[version.items]
        return replace(version, top_score=np.where(is_fixed, published_top, version.top_score))

    def problem(self, spec: Spec) -> Problem:
        spec.check(self.data)
        spec = self._resolved(spec)
        flags = self.flags(spec) if spec.cutoff else None
        if spec.version not in self._sample:
            self._sample = {spec.version: Sample(self._version(spec), self.variables, self.options)}
            self._calibrations = {}
        sample = self._sample[spec.version]
        flagged = np.zeros(sample.version.answers.shape, bool)
        if flags and spec.cutoff:
            flagged = (flags.rmsd(sample.version.items) > spec.cutoff) & (sample.version.answers > 0)
        problem = Problem(sample, spec, flagged)
        problem.check_links()
        return problem

    def calibration(self, problem: Problem) -> Calibration:
        key = problem.spec.model, problem.spec.calibration
        if key not in self._calibrations:
            self._calibrations[key] = calibrate(problem)
        return self._calibrations[key]

    def posterior(self, problem: Problem) -> "Posterior":
        from bayesirt.inference.bayes import Posterior  # PyMC takes seconds to import, and ML does not need it

        return Posterior(Hierarchy(problem))

    def estimate(
        self, problem: Problem, method: str, rng: np.random.Generator, *, self_check: bool, brief: bool
    ) -> Estimate:
        spec = problem.spec
        flags = self.flags(spec) if spec.cutoff else None
        problem.figures.small_samples  # noqa: B018 - made here, and not by each thread that first needs them
        if method == "ml":
            estimator = linked_estimate if spec.dif_everywhere else two_step_estimate
            estimate = estimator(problem, self.calibration(problem))
        else:
            variance = flags.variance(problem.version.items, spec.cutoff) if flags and spec.cutoff else None
            estimate = self.posterior(problem).estimate(method, rng, variance, self_check=self_check, brief=brief)
        if not spec.dif_everywhere:
            add_invariance_errors(problem, estimate, flags)
        return estimate

    def fit(self, spec: Spec, method: str, seed: int, *, brief: bool = False, self_check: bool = True) -> Fit:
        """The result, converged or not: the tree's attributes say which."""
        problem, rng = self.problem(spec), generator(seed, spec, method)
        estimate = self.estimate(problem, method, rng, self_check=self_check, brief=brief)
        tree = result_tree(problem, estimate, rng, brief=brief)
        notes = [*problem.version.notes, *regression_notes(problem.sample.regressions, problem.countries)]
        notes += empty_notes(tree["summary"].to_dataset())
        if problem.spec.cutoff:
            answers = self.flags(spec).item_fit["answers"].to_series()
            if cells := [":".join(cell) for cell in answers.index[(answers > 0) & (answers < LEAST_ANSWERS)]]:
                notes.append(
                    f"{len(cells)} cell(s) with under {LEAST_ANSWERS} answers were not flagged: {listing(cells, 4)}."
                )
        tree.attrs = spec.levels | estimate.attributes(method, seed, notes)
        tree.attrs |= {
            "calibration": problem.spec.calibration,
            "scale": problem.figures.scale.label,
            "sampling_error": self.data.design.label,
            "students": len(problem.version.students),
        }
        return Fit(tree, problem, estimate)


def generator(seed: int, spec: Spec | TrendSpec, method: str) -> np.random.Generator:
    """Random numbers that the specification alone decides, so that no result depends on the order of work."""
    return np.random.default_rng([seed, zlib.crc32(f"{spec.label} {method}".encode())])
