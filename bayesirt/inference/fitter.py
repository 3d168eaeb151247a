"""Fitting any specification to one domain in one cycle, reusing what specifications share."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import xarray as xr

from bayesirt.data.assessment import Assessment
from bayesirt.errors import FitError, InputError, listing
from bayesirt.estimands.estimands import Estimands
from bayesirt.estimands.scale import PointScale
from bayesirt.inference.errors.flagging import Flags
from bayesirt.inference.errors.invariance import with_invariance_errors
from bayesirt.inference.estimate import Estimate, Outcome
from bayesirt.inference.ml.calibration import Calibration
from bayesirt.inference.ml.linking import linked_estimate
from bayesirt.inference.ml.two_step import calibrate_items, fit_countries, two_step_estimate
from bayesirt.inference.seeds import generator
from bayesirt.inference.singular import singular_as_failure
from bayesirt.inference.tree import empty_notes, result_tree
from bayesirt.model.calibration_choice import default_calibration
from bayesirt.model.calibration_sample import CalibrationSample
from bayesirt.model.hierarchy import Hierarchy
from bayesirt.model.problem import Problem
from bayesirt.model.regression import Use, Variable, country_notes, read_variables
from bayesirt.model.responses import ScoredResponses, score_responses
from bayesirt.model.sample import Sample
from bayesirt.spec.factors import LEAST_ANSWERS, Choices, Scoring
from bayesirt.spec.options import Options
from bayesirt.spec.specification import Spec, check_levels

if TYPE_CHECKING:
    from bayesirt.inference.bayes.posterior import Posterior


class Fit(NamedTuple):
    tree: xr.DataTree
    problem: Problem
    estimands: Estimands
    estimate: Estimate


class _Scored(NamedTuple):
    """What the fits under one scoring share. Calibrations are kept by curve and kind."""

    scoring: Scoring
    estimands: Estimands
    calibration_samples: dict[str | None, CalibrationSample]
    calibrations: dict[tuple[str, str | None], Calibration]


class Fitter:
    """Keeps the last scoring of the answers with its calibrations, so fit specifications in the order of their scorings.

    Its data and options are those of the specifications' variant.
    """

    def __init__(self, data: Assessment, options: Options) -> None:
        if len(data.parts) > 1:
            raise InputError(
                "These data hold several domains or cycles, which are never merged. Fit one, as in "
                f"data.select(domain={data.domains[0] or None!r}, cycle={data.cycles[0] or None!r}), or use run."
            )
        self.data, self.options = data, options
        self.variables = read_variables(data, options.covariates, data.settings.groups)
        self._last: _Scored | None = None
        self._flags: dict[Choices, Flags] = {}

    @cached_property
    def _default_calibration(self) -> Literal["pooled", "concurrent"]:
        return default_calibration(self.data)

    @cached_property
    def scale(self) -> PointScale:
        return PointScale.of(self.data, self.options)

    def _resolved(self, choices: Choices) -> Choices:
        """With a calibration, and without DIF where one country has nobody to differ from."""
        choices = replace(choices, calibration=choices.calibration or self._default_calibration)
        is_alone = len(self.data.countries) == 1 and not self.options.fixed_items
        return replace(choices, dif="none") if is_alone else choices

    def _responses(self, scoring: Scoring) -> ScoredResponses:
        """A fixed item keeps all its published categories, even where this scoring leaves no answer in the highest."""
        responses = score_responses(self.data, scoring)
        fixed = {name.casefold() for name in self.options.fixed_items}
        is_fixed = [name.casefold() in fixed for name in responses.item_names]
        published_top = self.data.dataset["top_score"].values[responses.items]
        return replace(responses, top_score=np.where(is_fixed, published_top, responses.top_score))

    def _scored(self, scoring: Scoring) -> _Scored:
        if not self._last or self._last.scoring != scoring:
            self._last = None
            responses = self._responses(scoring)
            nuisance = [
                Variable(name, values, self.data.cycle_index, Use.NUISANCE)
                for name, values in responses.regressors.items()
            ]
            sample = Sample(responses, [*self.variables, *nuisance])
            self._last = _Scored(scoring, Estimands.of_populations(sample, self.scale), {}, {})
        return self._last

    def flags(self, choices: Choices) -> Flags:
        """The fit from which flags come: all answers, with no DIF or covariates, under the 2PL or the fixed items."""
        model = choices.model if self.options.fixed_items else "2PL"
        flagging = Choices(model=model, calibration=self._resolved(choices).calibration)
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

    def _flags_if_used(self, choices: Choices) -> Flags | None:
        return self.flags(choices) if choices.dif == "flagged" else None

    def problem(self, choices: Choices) -> Problem:
        choices = self._resolved(choices)
        flags = self._flags_if_used(choices)
        sample = self._scored(choices.scoring).estimands.sample
        responses = sample.responses
        flagged = np.zeros(responses.answers.shape, bool)
        if flags:
            flagged = (flags.rmsd(responses.items) > choices.cutoff) & (responses.answers > 0)
        problem = Problem(sample, choices, self.options, flagged)
        problem.check_links()
        return problem

    def estimands(self, problem: Problem) -> Estimands:
        return self._scored(problem.choices.scoring).estimands

    def calibration_sample(self, problem: Problem) -> CalibrationSample:
        samples, kind = self._scored(problem.choices.scoring).calibration_samples, problem.choices.calibration
        if kind not in samples:
            size = self.options.calibration_sample
            samples[kind] = CalibrationSample.of_countries(problem.responses, size, concurrent=kind == "concurrent")
        return samples[kind]

    def calibration(self, problem: Problem) -> Calibration:
        calibrations = self._scored(problem.choices.scoring).calibrations
        key = problem.choices.model, problem.choices.calibration
        if key not in calibrations:
            calibrations[key] = calibrate_items(problem, self.calibration_sample(problem))
        return calibrations[key]

    def posterior(self, problem: Problem) -> "Posterior":
        from bayesirt.inference.bayes.posterior import (
            Posterior,  # PyMC takes seconds to import, and ML does not need it
        )

        return Posterior(Hierarchy.of(problem), self.estimands(problem))

    def estimate(
        self, problem: Problem, method: str, rng: np.random.Generator, *, self_check: bool, brief: bool
    ) -> Estimate:
        choices, estimands, flags = problem.choices, self.estimands(problem), self._flags_if_used(problem.choices)
        if method == "ml":
            estimator = linked_estimate if choices.dif_everywhere else two_step_estimate
            estimate = estimator(problem, estimands, self.calibration(problem))
        else:
            flag_variance = flags.variance(problem.responses.items, choices.cutoff) if flags else None
            estimate = self.posterior(problem).estimate(method, rng, flag_variance, self_check=self_check, brief=brief)
        return estimate if choices.dif_everywhere else with_invariance_errors(problem, estimands, estimate, flags)

    def fit(self, spec: Spec, method: str, seed: int, *, brief: bool = False, self_check: bool = True) -> Fit:
        """The result, converged or not: the tree's attributes say which."""
        check_levels([spec], self.data)
        problem, rng = self.problem(spec.choices), generator(seed, spec, method)
        estimands = self.estimands(problem)
        estimate = self.estimate(problem, method, rng, self_check=self_check, brief=brief)
        tree = result_tree(problem, estimands, estimate, rng, brief=brief)
        regression_notes = [regression.all_notes for regression in problem.sample.regressions]
        notes = (
            *problem.responses.notes,
            *country_notes(regression_notes, problem.countries),
            *empty_notes(tree["summary"].to_dataset()),
        )
        outcome = Outcome(notes=notes) + self._thin_cells(problem.choices) + estimate.outcome
        tree.attrs = spec.attributes | outcome.attributes(method, seed)
        tree.attrs |= {
            "calibration": problem.choices.calibration,
            "domain": self.data.domains[0],
            "scale": self.scale.label,
            "sampling_error": self.data.design.label,
            "students": len(problem.responses.students),
        }
        return Fit(tree, problem, estimands, estimate)

    def _thin_cells(self, choices: Choices) -> Outcome:
        if not (flags := self._flags_if_used(choices)):
            return Outcome()
        answers = flags.item_fit["answers"].to_series()
        cells = [":".join(cell) for cell in answers.index[(answers > 0) & (answers < LEAST_ANSWERS)]]
        note = f"{len(cells)} cell(s) with under {LEAST_ANSWERS} answers were not flagged: {listing(cells, 4)}."
        return Outcome({"thin_cells": len(cells)}, notes=(note,) if cells else ())

    def facts(self, reference: Spec) -> dict[str, xr.Dataset]:
        """Sample sizes, and the item fit from which the reference specification's flags come."""
        data = self.data
        schools = np.full(len(data.countries), np.nan)
        if data.school_index is not None:
            first_of_school = np.unique(data.school_index, return_index=True)[1]
            schools = np.bincount(data.country_index[first_of_school])
        sizes = {"n_students": ("country", np.bincount(data.country_index)), "n_schools": ("country", schools)}
        groups = {"sample": xr.Dataset(sizes, {"country": data.countries})}
        with suppress(FitError), singular_as_failure():  # the fits that need it fail with the same cause, by name
            groups["item_fit"] = self.flags(reference.choices).item_fit
        return groups
