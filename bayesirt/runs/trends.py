"""The analysis of `trend`: a multiverse of trends between the cycles, in each domain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from bayesirt.data.assessment import Assessment, Part
from bayesirt.data.cycle_order import order_of_cycles
from bayesirt.errors import InputError, listing
from bayesirt.estimands.scale import PointScale
from bayesirt.inference.trends.fitter import TrendFitter
from bayesirt.model.breaks import covariate_breaks
from bayesirt.model.panel import Panel, special_booklets
from bayesirt.model.regression import read_variables
from bayesirt.runs import trend_tables
from bayesirt.runs.analysis import Analysis, Fits
from bayesirt.runs.inputs import Preparation
from bayesirt.runs.keys import Key
from bayesirt.runs.memory import MemoryEstimate, data_bytes, fit_bytes, tree_bytes
from bayesirt.runs.plan import Plan
from bayesirt.spec.multiverse import Multiverse
from bayesirt.spec.options import Options
from bayesirt.spec.specification import Spec, Target
from bayesirt.spec.study import Study
from bayesirt.spec.trend import MULTIVERSE_KEYS, NAMED_TRENDS, UNUSED_OPTIONS, TrendSettings

# Students x trends.
SMALL_ML = 20_000


class _Preparation(Preparation):
    def __init__(self, study: Study, multiverse: Multiverse, methods: Sequence[str]) -> None:
        super().__init__(study, multiverse)
        # Only ML imputes, and every worker gets a copy of what is prepared.
        self.joint_domains = study.trend.joint_domains and "ml" in methods

    def split(self, data: Assessment) -> dict[Part, Assessment]:
        """Each domain that can have a trend, with the countries that can."""
        if len(data.cycles) < 2:
            raise InputError("A trend needs two cycles or more: name a 'cycle' column, or give [data.cycles].")
        if order_of_cycles(data.cycles, data.settings) is None:
            raise InputError(
                f"The names {listing(data.cycles)} do not tell which cycle came first. List them, earliest first, "
                "under 'cycle_order' in [data]."
            )
        domains = {}
        for name in data.domains:
            domain, where = data.select(domain=name), _where(name)
            if len(domain.cycles) < 2:
                self.notes.append(f"{name} was given in one cycle only, so it has no trend.")
                continue
            cycles = pd.Series(domain.cycle_index).groupby(domain.dataset["country"].values).nunique()
            if cycles.max() < 2:
                raise InputError(
                    f"No country is in more than one cycle{where}. Check that the cycles name countries alike."
                )
            if cycles.min() < 2:
                self.notes.append(f"Left out{where}, being in one cycle only: {listing(cycles.index[cycles < 2])}.")
                domain = domain.select(countries=cycles.index[cycles > 1])
            domains[Part(name if len(data.domains) > 1 else "")] = domain
        if not domains:
            raise InputError("No domain was given in more than one cycle.")
        return domains

    def check(self, data: Assessment, options: Options, specs: Sequence[Spec]) -> None:
        if options.fixed_items:
            raise InputError("Trends calibrate their own items, so 'fixed_items' cannot go with them.")
        variables = read_variables(data, self.study.trend.covariates, data.settings.groups)
        for variable in variables:
            is_known = pd.Series(variable.is_known).groupby(data.dataset["cycle"].values).any()
            if not is_known.all():
                raise InputError(
                    f"'{variable.name}' is empty in the cycle {listing(is_known.index[~is_known])}"
                    f"{_where(data.domains[0])}, so no trend can use it."
                )
        Panel.of(data, self.study.trend).check_links()
        PointScale.of(data.select(cycle=data.cycles[0]), options)
        self.breaks += covariate_breaks(data, variables)
        if len(data.countries) == 1:
            self.notes.append(
                "With one country, international parameters are national ones: 'original' is no independent check."
            )

    def covariates(self, options: Options) -> Sequence[str]:
        return self.study.trend.covariates

    def settings(self, data: Assessment, options: Options) -> dict[str, Any]:
        adaptive = [part.is_adaptive for part in data.parts.values()]
        design = {"booklets": [special_booklets(data), adaptive], "cycles": data.cycles}
        return _shared_settings(self.study.trend, options) | design

    def together(self, data: Assessment, parts: dict[Part, Assessment]) -> Assessment | None:
        """Domains are imputed together if every country has them all in every cycle, and they share one weight."""
        if not self.joint_domains or len(parts) < 2 or data.weight_columns:
            return None
        everybody = data.select(countries=sorted({name for domain in parts.values() for name in domain.countries}))
        samples = {
            frozenset(zip(domain.dataset["country"].values, domain.dataset["cycle"].values, strict=True))
            for domain in (everybody, *parts.values())
        }
        return everybody if len(samples) == 1 else None


def _where(domain: str) -> str:
    return f" in {domain}" if domain else ""


def _shared_settings(settings: TrendSettings, options: Options) -> dict[str, Any]:
    return settings.model_dump(exclude=set(MULTIVERSE_KEYS)) | options.model_dump(exclude=set(UNUSED_OPTIONS))


@dataclass(frozen=True, eq=False)
class TrendAnalysis(Analysis):
    TABLES = trend_tables.TABLES
    settings: TrendSettings

    @classmethod
    def of(cls, study: Study, methods: Sequence[str]) -> "TrendAnalysis":
        multiverse = study.trend.multiverse()
        prepared = _Preparation(study, multiverse, methods).prepare()
        parts, named = prepared.first.parts, {}
        for name in study.trend.named_trends():
            # Shrinking national parameters to international ones takes several countries.
            least_countries = 2 if NAMED_TRENDS[name].parameters == "hierarchical" else 1
            named[name] = [part.domain for part, data in parts.items() if len(data.countries) >= least_countries]
        plan = Plan.of(multiverse, methods, list(parts), multiverse.checked_weights(study.trend.weights), named)
        # The user's functions have done their work, and need not reach the workers.
        return cls(plan, prepared, study.trend.replace(factors=None))

    @property
    def recorded(self) -> dict[str, Any]:
        return {"settings": _shared_settings(self.settings, self.prepared.first.options)}

    @property
    def is_small(self) -> bool:
        students = max(data.dataset.sizes["student"] for data in self.parts)
        return self.plan.methods == ["ml"] and students * len(self.plan.specs) < SMALL_ML

    def memory(self) -> MemoryEstimate:
        plan, first = self.plan, self.prepared.first
        bayesian = plan.methods != ["ml"]
        hierarchical = any(key.spec.parameters == "hierarchical" for key in plan.fits)
        fit = max(fit_bytes(data, bayesian=bayesian, dif_everywhere=hierarchical) for data in self.parts)
        if first.together:
            # One task holds every domain's calibrations.
            fit = max(fit, sum(fit_bytes(data, bayesian=False, dif_everywhere=False) for data in first.parts.values()))
        bytes_of = {part: tree_bytes(data) for part, data in first.parts.items()}
        together = [inputs.together for inputs in self.prepared.inputs.values() if inputs.together]
        return MemoryEstimate(data_bytes([*self.parts, *together]), fit, sum(bytes_of[key.part] for key in plan.fits))

    def _together(self, key: Key) -> Assessment | None:
        inputs = self.prepared.inputs.get(key.spec.variant)
        return inputs.together if inputs and key.method == "ml" and key.target is not Target.FACTS else None

    def order(self, key: Key) -> tuple[Any, ...]:
        """A task holds the fits that share their item parameters: by ML, or by all Bayesian methods."""
        spec, reference, part = key.spec, self.plan.reference, Part() if self._together(key) else key.part
        items = spec.variant, spec.parameters, spec.link, spec.items
        alone = key.method if spec.parameters == "hierarchical" else ""
        # The Bayesian task of the reference's items holds the check against NUTS, and takes longest.
        has_check = key.method != "ml" and spec.replace(adjustment=reference.adjustment) == reference
        is_quick = not has_check, spec.parameters != "hierarchical", key.target is Target.FACTS
        return *is_quick, key.method != "ml", *items, part, alone

    def fitter_serves(self, key: Key) -> object:
        return self.order(key)

    def fitter(self, key: Key) -> TrendFitter:
        inputs = self.prepared.inputs[key.spec.variant]
        return TrendFitter(inputs.parts, self._together(key), self.settings, inputs.options, key.spec)

    def fit(self, fitter: TrendFitter, key: Key, seed: int) -> xr.DataTree:
        return fitter.fit(key.part, key.spec, key.target, key.method, seed)

    def facts(self, fitter: TrendFitter, key: Key) -> dict[str, xr.Dataset]:
        return fitter.facts(key.part)

    def tables(self, fits: Fits) -> dict[str, list[pd.DataFrame]]:
        return trend_tables.trend_tables(self.plan, fits)
