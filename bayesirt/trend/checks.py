"""Which domains can have a trend, and what would make every fit fail."""

import pandas as pd

from bayesirt.data.assessment import Assessment, Part
from bayesirt.data.cycle_order import order_of_cycles
from bayesirt.data.unscalable import Unscalable, naming, unscalable_countries, without_countries
from bayesirt.errors import InputError, listing
from bayesirt.model.priors import resolve_priors
from bayesirt.model.regression import Variable, read_variables
from bayesirt.model.scale import PointScale
from bayesirt.spec.study import Study
from bayesirt.trend.breaks import covariate_breaks
from bayesirt.trend.panel import Panel


def trend_domains(study: Study) -> tuple[dict[Part, Assessment], list[str], list[Unscalable]]:
    """Each domain that can have a trend, checked; notes on what is left out; and the countries without a scale."""
    data, settings = study.data, study.trend
    if len(data.cycles) < 2:
        raise InputError("A trend needs two cycles or more: name a 'cycle' column, or give [data.cycles].")
    if order_of_cycles(data.cycles, data.settings) is None:
        raise InputError(
            f"The names {listing(data.cycles)} do not tell which cycle came first. List them, earliest first, under "
            "'cycle_order' in [data]."
        )
    if study.options.fixed_items:
        raise InputError("Trends calibrate their own items, so 'fixed_items' cannot go with them.")
    resolve_priors(study.options.priors, settings.model)
    domains, notes, left_out = {}, [], []
    for name in data.domains:
        part = Part(name if len(data.domains) > 1 else "")
        domain, where = data.select(domain=name), f" in {name}" if name else ""
        if len(domain.cycles) < 2:
            notes.append(f"{name} was given in one cycle only, so it has no trend.")
            continue
        cycles = pd.Series(domain.cycle_index).groupby(domain.dataset["country"].values).nunique()
        if cycles.max() < 2:
            raise InputError(
                f"No country is in more than one cycle{where}. Check that the cycles name countries alike."
            )
        if cycles.min() < 2:
            notes.append(f"Left out{where}, being in one cycle only: {listing(cycles.index[cycles < 2])}.")
            domain = domain.select(countries=cycles.index[cycles > 1])
        unscalable = unscalable_countries(domain, part)
        with naming(unscalable):
            domain = without_countries(domain, unscalable)
            variables = _check_domain(domain, study, where)
        notes += covariate_breaks(domain, variables)
        if len(domain.countries) == 1:
            notes.append(
                "With one country, international parameters are national ones: 'original' is no independent check."
            )
        domains[part] = domain
        left_out += unscalable
    if not domains:
        raise InputError("No domain was given in more than one cycle.")
    return domains, list(dict.fromkeys(notes)), left_out


def _check_domain(data: Assessment, study: Study, where: str) -> list[Variable]:
    """Returns its covariates and groups."""
    settings = study.trend
    if data.is_adaptive and "link" in settings.items:
        raise InputError(
            f"items = 'link' cannot be used with an adaptive test{where}: "
            "dropping the answers that routed a student biases the rest."
        )
    variables = read_variables(data, settings.covariates, data.settings.groups)
    for variable in variables:
        known = pd.Series(variable.is_known).groupby(data.dataset["cycle"].values).any()
        if not known.all():
            raise InputError(
                f"'{variable.name}' is empty in the cycle {listing(known.index[~known])}{where}, so no trend can use it."
            )
    Panel.of(data, settings).check_links()
    PointScale.of(data.select(cycle=data.cycles[0]), study.options)
    return variables
