"""The errors of taking unflagged items as the same in every country: link error, and the noise of the flags."""

import numpy as np

from bayesirt.inference.correction import symmetric_power
from bayesirt.inference.estimate import Estimate
from bayesirt.inference.flagging import Flags
from bayesirt.inference.link_error import has_link_error, jackknife_groups
from bayesirt.inference.sensitivity import Sensitivity
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.problem import Problem


def add_invariance_errors(problem: Problem, estimate: Estimate, flags: Flags | None) -> None:
    """Add the flags' noise to the deviations, and the link error of the countries' means and SDs beside them."""
    version, figures, cutoff = problem.version, problem.figures, problem.spec.cutoff or 0.0
    group, has_link = jackknife_groups(version), has_link_error(problem)
    if not (has_link or flags):
        return
    coefficients = np.concatenate([point[problem.layout.used.size :] for point in estimate.points])
    jacobians = np.hsplit(figures.jacobian(coefficients), figures.starts[1:-1])
    rmsd, rmsd_errors, flagging_link = np.zeros(problem.flagged.shape), [], np.empty(0)
    if flags:
        rmsd, rmsd_errors, flagging_link = flags.rmsd(version.items), flags.errors, flags.link[:, np.unique(group)]
    links = np.zeros((figures.countries, len(set(group)), 2))
    flag_deviations = np.zeros((figures.countries, 2, len(estimate.raw)))

    def fill(country: int) -> None:
        own, flagged = figures.of_country(country), problem.flagged[country]
        whole = np.searchsorted(own, figures.mean_and_sd_of(country))
        likelihood = problem.likelihoods[country].on(estimate.nodes[country])
        point = np.append(estimate.table, likelihood.split(estimate.points[country])[1])
        sensitivity = Sensitivity(version, country, likelihood, point, flagged, jacobians[country][own])
        if has_link:
            links[country] = sensitivity.jackknife(group, whole).net()
        if not flags:
            return
        noise = rmsd_errors[country].noise(version.items, rmsd[country], cutoff, sensitivity.flag_effects())
        estimate.deviations[np.ix_(noise.places, own)] += noise.deviations
        # A flag shifts and stretches its country's scale, so two rows hold what it does to all of the figures.
        flag_deviations[country][:, own] = symmetric_power(noise.rest[np.ix_(whole, whole)], -0.5) @ noise.rest[whole]
        # Other items would move the flagging fit, and with it the flags: a trimmed mean varies more than what it keeps.
        links[country] += flagging_link[country] @ noise.gain[:, whole]

    in_threads(fill, range(figures.countries))
    estimate.flag_deviations = np.vstack(list(flag_deviations))
    if has_link:
        _add_link_error(problem, estimate, links)


def _add_link_error(problem: Problem, estimate: Estimate, links: np.ndarray) -> None:
    """`links` by country, group left out, and mean or log SD."""
    if problem.options.fixed_items:
        # Estimated items follow the fixed ones, which magnifies what all countries share by their share of the answers.
        answers = (problem.version.answers * ~problem.flagged).sum(axis=0)
        links = links + links.mean(axis=0) * (answers.sum() / (answers @ problem.is_fixed) - 1)
    estimate.link_deviations = np.zeros((links.shape[1], len(estimate.raw)))
    for country, link in enumerate(links):
        estimate.link_deviations[:, problem.figures.mean_and_sd_of(country)] = link
    estimate.link_df = links.shape[1] - 1
