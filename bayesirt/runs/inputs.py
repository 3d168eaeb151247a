"""The data and options of every variant of a study, checked before any fit."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from bayesirt.data.assessment import Assessment, Part
from bayesirt.data.changing import on_index_of
from bayesirt.data.unscalable import Unscalable, naming, unscalable_countries, without_countries
from bayesirt.errors import FitError, InputError
from bayesirt.model.checks import suspect_keys
from bayesirt.spec.multiverse import Multiverse
from bayesirt.spec.options import Options
from bayesirt.spec.priors import resolve_priors
from bayesirt.spec.specification import Spec, Variant, check_levels, in_one_line
from bayesirt.spec.study import Study
from bayesirt.spec.variants import Variants, levels_changing_data, naming_levels


class Inputs(NamedTuple):
    """One variant's. `together` holds all its parts, where they are fitted together."""

    parts: dict[Part, Assessment]
    options: Options
    together: Assessment | None = None


@dataclass(eq=False)
class Prepared:
    """Each variant has its `inputs`, or else the `faults` of a function that raised.

    `identity` holds a hash of all that can change a number: stored fits are reused only while it is the same.
    `left_out` and `description` are of the reference, or of the first variant that has inputs. `notes` say what else
    was left out, and `breaks` where a covariate may have changed its meaning between cycles.
    """

    inputs: dict[Variant, Inputs] = field(default_factory=dict)
    faults: dict[Variant, str] = field(default_factory=dict)
    identity: dict[str, Any] = field(default_factory=dict)
    left_out: list[Unscalable] = field(default_factory=list)
    description: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    breaks: list[str] = field(default_factory=list)

    @property
    def first(self) -> Inputs:
        return next(iter(self.inputs.values()))


class Preparation(ABC):
    """Applies each variant's levels to a study, and checks the result in the way of one kind of analysis."""

    def __init__(self, study: Study, multiverse: Multiverse) -> None:
        self.study, self.multiverse, self._prepared = study, multiverse, Prepared()
        self.data = study.data.fresh()
        self.notes: list[str] = []
        self.breaks: list[str] = []
        self._arrays: dict[tuple[Any, ...], np.ndarray] = {}

    @abstractmethod
    def split(self, data: Assessment) -> dict[Part, Assessment]:
        """The parts that are fitted one by one."""

    @abstractmethod
    def check(self, data: Assessment, options: Options, specs: Sequence[Spec]) -> None:
        """Refuse a part on which the specifications' fits would all fail."""

    @abstractmethod
    def covariates(self, options: Options) -> Sequence[str]:
        """The background columns that the regressions read, beyond the groups."""

    @abstractmethod
    def settings(self, data: Assessment, options: Options) -> dict[str, Any]:
        """What can change a number besides the data's contents."""

    def together(self, data: Assessment, parts: dict[Part, Assessment]) -> Assessment | None:
        """The data of all parts, if they are fitted together."""
        return None

    def prepare(self) -> Prepared:
        """Each set of data is made once, and let go before the next."""
        study, prepared, specs_of = self.study, self._prepared, defaultdict(list)
        for spec in self.multiverse:
            specs_of[spec.variant].append(spec)
        variants, reference = Variants(self.data, study.options), levels_changing_data(self.multiverse.reference)

        def data_levels(specs: list[Spec]) -> tuple[bool, Variant]:
            levels = levels_changing_data(specs[0])
            return levels != reference, levels

        options = {variant: variants.options(specs[0]) for variant, specs in specs_of.items()}
        prepared.identity = {
            "data set": self.data.fingerprint(self._columns(self.data, study.options)),
            "choice of priors or settings": self._settings_hash(self.data, study.options),
        }
        for (_, levels), group in groupby(sorted(specs_of.values(), key=data_levels), data_levels):
            sharing = {specs[0].variant: specs for specs in group}
            try:
                data = variants.data(next(iter(sharing.values()))[0])
            except FitError as error:
                prepared.faults |= dict.fromkeys(sharing, str(error))
                prepared.identity |= dict.fromkeys(map(_identity_name, sharing))
                continue
            with naming_levels(levels):
                parts, together = self._parts(data, is_changed=bool(levels))
            for variant, specs in sharing.items():
                with naming_levels(variant):
                    self._add(variant, specs, Inputs(parts, options[variant], together), data)
            if len(levels) == 1 and levels != reference:
                self.notes.append(f"With {in_one_line(levels)}: {data.size_in_words}.")
        if not prepared.inputs:
            raise InputError(f"No specification can be fitted. {next(iter(prepared.faults.values()))}")
        prepared.notes, prepared.breaks = list(dict.fromkeys(self.notes)), list(dict.fromkeys(self.breaks))
        prepared.identity["set of countries with a scale"] = [[name, *part] for name, part, _ in prepared.left_out]
        return prepared

    @cached_property
    def _study_parts(self) -> dict[Part, Assessment]:
        return self.split(self.data)

    def _parts(self, data: Assessment, *, is_changed: bool) -> tuple[dict[Part, Assessment], Assessment | None]:
        """Without the countries that have no scale in the reference, and on the index of the study's data."""
        prepared, parts = self._prepared, dict(self.split(data) if is_changed else self._study_parts)
        unscalable = [country for part in parts for country in unscalable_countries(parts[part], part)]
        if not prepared.description:
            prepared.left_out, prepared.description = unscalable, _description(data)
        design = prepared.description["design"]
        design["weighting_varies"] = (
            design.get("weighting_varies") or data.cycles_with_weights != design["with_weights"]
        )
        left_out = {(country, part) for country, part, _ in prepared.left_out}
        for country, part, fault in unscalable:
            if (country, part) not in left_out:
                raise InputError(f"{fault} They do in the reference, and every level must keep the same countries.")
        for part in parts:
            with naming(self._left_out_of(part)):
                parts[part] = without_countries(parts[part], self._left_out_of(part))
        together = self.together(data, parts)
        if is_changed:
            parts = {part: on_index_of(parts[part], self._study_parts[part]) for part in parts}
            together = together and on_index_of(together, self.data)
        if len(self.multiverse.factors) or is_changed:
            parts = {part: self._sharing_arrays(parts[part]) for part in parts}
            together = together and self._sharing_arrays(together)
        return parts, together

    def _left_out_of(self, part: Part) -> list[Unscalable]:
        return [country for country in self._prepared.left_out if country.part == part]

    def _sharing_arrays(self, data: Assessment) -> Assessment:
        """Most levels leave the replicate weights or the answers as they are, and those are then held once."""
        tables = {}
        for name, variable in data.dataset.data_vars.items():
            if variable.ndim > 1:
                values = np.ascontiguousarray(variable.values)
                key = name, values.shape, hashlib.sha256(values.data).digest()
                tables[name] = variable.dims, self._arrays.setdefault(key, values)
        return replace(data, dataset=data.dataset.assign(tables))

    def _add(self, variant: Variant, specs: list[Spec], inputs: Inputs, data: Assessment) -> None:
        parts, options, together = inputs
        resolve_priors(options.priors)
        options.scale.check_domains(data)
        for part, of_part in parts.items():
            with naming(self._left_out_of(part)):
                check_levels(specs, of_part)
                self.check(of_part, options, specs)
        columns = self._columns(data, options)
        if variant:
            fingerprint = data.fingerprint(columns) + self._settings_hash(data, options)
            self._prepared.identity[_identity_name(variant)] = hashlib.sha256(fingerprint.encode()).hexdigest()
        slim_parts = {part: _with_columns(of_part, columns) for part, of_part in parts.items()}
        self._prepared.inputs[variant] = Inputs(slim_parts, options, together and _with_columns(together, columns))

    def _columns(self, data: Assessment, options: Options) -> tuple[str, ...]:
        """The background columns that any fit reads, but for the weights."""
        plausible_values = options.scale.columns(data) if options.scale.match else ()
        return *data.settings.groups, *self.covariates(options), *plausible_values

    def _settings_hash(self, data: Assessment, options: Options) -> str:
        domain_weights = [data.settings.of_cycle(cycle).domain_weights for cycle in data.cycles]
        settings = [self.settings(data, options), data.settings.groups, domain_weights]
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def _identity_name(variant: Variant) -> str:
    return f"definition of the level {in_one_line(variant)}"


def _with_columns(data: Assessment, columns: Sequence[str]) -> Assessment:
    """With no more than a worker needs."""
    names = dict.fromkeys(data.column(name).name for name in (*columns, *data.weight_columns))
    return replace(data, background=data.background[list(names)], source=None)


def _description(data: Assessment) -> dict[str, Any]:
    """What a manifest records of the data."""
    suspect = dict.fromkeys(note for part in data.parts.values() for note in suspect_keys(part))
    return {
        "size": data.size_in_words,
        "sampling_error": data.design.label,
        "design": {
            "cycles": data.cycles,
            "adopted": dict(data.adopted),
            "without_design": data.cycles_without_design,
            "with_weights": data.cycles_with_weights,
        },
        "data": [*data.description(), *suspect],
    }
