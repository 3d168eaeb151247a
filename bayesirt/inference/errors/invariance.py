"""The errors of taking unflagged items as the same in every country: link error, and the noise of the flags."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesirt.estimands.estimands import Estimands
from bayesirt.inference.errors.correction import symmetric_power
from bayesirt.inference.errors.flagging import FlagNoise, Flags
from bayesirt.inference.errors.item_links import ItemLinks
from bayesirt.inference.errors.link_error import jackknife_groups
from bayesirt.inference.errors.sensitivity import Sensitivity
from bayesirt.inference.estimate import Estimate, SeparateLinkError
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.problem import Problem


class _CountryErrors(NamedTuple):
    """`whole` is where the country's mean and SD lie among its figures, and `held` their jackknife with the items held."""

    whole: np.ndarray
    held: np.ndarray | None
    flag_noise: FlagNoise | None


def with_invariance_errors(problem: Problem, estimands: Estimands, estimate: Estimate, flags: Flags | None) -> Estimate:
    """With the flags' noise in the deviations, and the link error of the whole countries' figures beside them.

    A posterior's items follow the flags. ML's are calibrated before any cell is flagged.
    """
    responses, fitted, items_follow = problem.responses, estimate.fitted, estimate.posterior is not None
    assert fitted
    group, links = jackknife_groups(responses), ItemLinks.of(problem, fitted.table)
    has_link, residual_share = links.can_leave_out, links.residual_share
    if not (has_link or flags):
        return estimate
    jacobian = estimands.jacobian(problem.coefficients_of(fitted.parameters))
    magnification = links.magnification if items_follow else np.ones(len(problem.countries))
    rmsd, rmsd_errors = (flags.rmsd(responses.items), flags.errors) if flags else (np.empty(0), [])

    def country_errors(country: int) -> _CountryErrors:
        figures, coefficients = estimands.of_country(country), problem.sample.coefficient_index[country].coefficients
        whole = np.searchsorted(figures, estimands.mean_and_sd_of(country))
        likelihood = problem.likelihoods[country].on(fitted.nodes[country])
        parameters = likelihood.vector.join(fitted.table, likelihood.view(fitted.parameters[country]).coefficients)
        by_coefficient = jacobian[np.ix_(figures, coefficients)]
        sensitivity = Sensitivity(responses, country, likelihood, parameters, problem.flagged[country], by_coefficient)
        held = sensitivity.jackknife(group, whole, residual_share[country]).net() if has_link else None
        if not flags:
            return _CountryErrors(whole, held, None)
        jumps = magnification[country] * sensitivity.flag_effects()
        noise = rmsd_errors[country].noise(responses.items, rmsd[country], problem.choices.cutoff, jumps)
        return _CountryErrors(whole, held, noise)

    errors = in_threads(country_errors, estimands.countries)
    if flags:
        estimate = _with_flag_noise(estimate, estimands, errors)
    if not has_link:
        return estimate
    held, common_slope = np.array([country.held for country in errors]), problem.layout.common_slope
    if flags:
        flagging_held, flagging_carried = flags.link[:, :, np.unique(group)]
        # Other items would move the flagging fit, and with it the flags: a trimmed mean varies more than what it keeps.
        gain = np.array([noise.gain[:, whole] for whole, _, noise in errors if noise]) / magnification[:, None, None]
        held += flagging_carried @ gain
    if flags and not items_follow:
        link = held + (flagging_carried - flagging_held) * [True, not common_slope]
    else:
        link = links.carried(held, common_slope=common_slope)
    # Other items would shift and stretch a country's abilities, and so move any of its figures.
    deviations = np.zeros((len(links.members), len(estimands)))
    for country, of_mean_and_sd in enumerate(link):
        deviations += of_mean_and_sd @ estimands.by_country_line(estimate.latent, country)
    # Two groups agree by chance too often to say how far others would.
    df = links.degrees_of_freedom
    df = np.where(df > 1 + 1e-6, df, np.nan)[estimands.country_of]
    return replace(estimate, link=SeparateLinkError(deviations * estimands.is_of_whole_country, df))


def _with_flag_noise(estimate: Estimate, estimands: Estimands, errors: list[_CountryErrors]) -> Estimate:
    deviations, rest = estimate.deviations.copy(), np.zeros((len(errors), 2, len(estimands)))
    for country, (whole, _, noise) in enumerate(errors):
        assert noise
        figures = estimands.of_country(country)
        deviations[np.ix_(noise.places, figures)] += noise.deviations
        # A flag shifts and stretches its country's scale, so two rows hold what it does to all of the figures.
        rest[country][:, figures] = symmetric_power(noise.rest[np.ix_(whole, whole)], -0.5) @ noise.rest[whole]
    return replace(estimate, deviations=deviations, flag_deviations=np.vstack(list(rest)))
