"""The errors of taking unflagged items as the same in every country: link error, and the noise of the flags."""

import numpy as np

from bayesirt.inference.correction import symmetric_power
from bayesirt.inference.estimate import Estimate
from bayesirt.inference.flagging import Flags
from bayesirt.inference.item_links import ItemLinks
from bayesirt.inference.link_error import jackknife_groups
from bayesirt.inference.sensitivity import Sensitivity
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.problem import Problem


def add_invariance_errors(problem: Problem, estimate: Estimate, flags: Flags | None) -> None:
    """Add the flags' noise to the deviations, and the link error of the countries' means and SDs beside them.

    A posterior's items follow the flags. ML's are calibrated before any cell is flagged.
    """
    version, figures, cutoff = problem.version, problem.figures, problem.spec.cutoff or 0.0
    group, links = jackknife_groups(version), ItemLinks.of(problem, estimate.table)
    has_link, residual_share, items_follow = links.can_leave_out, links.residual_share, estimate.draws is not None
    if not (has_link or flags):
        return
    coefficients = np.concatenate([point[problem.layout.used.size :] for point in estimate.points])
    jacobians = np.hsplit(figures.jacobian(coefficients), figures.starts[1:-1])
    magnification = links.magnification if items_follow else np.ones(figures.countries)
    rmsd, rmsd_errors = (flags.rmsd(version.items), flags.errors) if flags else (np.empty(0), [])
    held, gain = np.zeros((figures.countries, len(links.members), 2)), np.zeros((figures.countries, 2, 2))
    flag_deviations = np.zeros((figures.countries, 2, len(estimate.raw)))

    def fill(country: int) -> None:
        own, flagged = figures.of_country(country), problem.flagged[country]
        whole = np.searchsorted(own, figures.mean_and_sd_of(country))
        likelihood = problem.likelihoods[country].on(estimate.nodes[country])
        point = np.append(estimate.table, likelihood.split(estimate.points[country])[1])
        sensitivity = Sensitivity(version, country, likelihood, point, flagged, jacobians[country][own])
        if has_link:
            held[country] = sensitivity.jackknife(group, whole, residual_share[country]).net()
        if not flags:
            return
        jumps = magnification[country] * sensitivity.flag_effects()
        noise = rmsd_errors[country].noise(version.items, rmsd[country], cutoff, jumps)
        estimate.deviations[np.ix_(noise.places, own)] += noise.deviations
        # A flag shifts and stretches its country's scale, so two rows hold what it does to all of the figures.
        flag_deviations[country][:, own] = symmetric_power(noise.rest[np.ix_(whole, whole)], -0.5) @ noise.rest[whole]
        gain[country] = noise.gain[:, whole] / magnification[country]

    in_threads(fill, range(figures.countries))
    estimate.flag_deviations = np.vstack(list(flag_deviations))
    if not has_link:
        return
    common_slope = problem.spec.curve.common_slope
    if flags:
        flagging_held, flagging_carried = flags.link[:, :, np.unique(group)]
        # Other items would move the flagging fit, and with it the flags: a trimmed mean varies more than what it keeps.
        held += flagging_carried @ gain
    if flags and not items_follow:
        link = held + (flagging_carried - flagging_held) * [True, not common_slope]
    else:
        link = links.carried(held, common_slope=common_slope)
    estimate.link_deviations = np.zeros((len(links.members), len(estimate.raw)))
    for country, deviations in enumerate(link):
        estimate.link_deviations[:, figures.mean_and_sd_of(country)] = deviations
    # Two groups agree by chance too often to say how far others would.
    df = links.degrees_of_freedom
    estimate.link_df = np.where(df > 1 + 1e-6, df, np.nan)[figures.country_of]
