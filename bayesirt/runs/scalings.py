"""The analysis of `run`: a multiverse of scalings, of each domain in each cycle."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from bayesirt.data.assessment import Assessment, Part
from bayesirt.errors import InputError
from bayesirt.estimands.scale import PointScale
from bayesirt.model.checks import check_fixed_items
from bayesirt.model.regression import read_variables
from bayesirt.runs import scaling_tables
from bayesirt.runs.analysis import Analysis, Fits
from bayesirt.runs.inputs import Preparation
from bayesirt.runs.keys import Key
from bayesirt.runs.memory import MemoryEstimate, data_bytes, fit_bytes, tree_bytes
from bayesirt.runs.plan import Plan
from bayesirt.spec.curves import BUILT_IN, Curve, item_curves
from bayesirt.spec.options import Options
from bayesirt.spec.specification import Spec, Target
from bayesirt.spec.study import Study

if TYPE_CHECKING:
    from bayesirt.inference.fitter import Fitter

# Students x fits.
SMALL_ML = 1_500_000


class _Preparation(Preparation):
    def split(self, data: Assessment) -> dict[Part, Assessment]:
        return data.parts

    def check(self, data: Assessment, options: Options, specs: Sequence[Spec]) -> None:
        PointScale.of(data, options)
        read_variables(data, options.covariates, data.settings.groups)
        for model in dict.fromkeys(spec.model for spec in specs):
            check_fixed_items(data, options, model)
        if len(data.countries) == 1 and not (data.settings.groups or options.fixed_items or options.scale.match):
            raise InputError(
                f"With one country ({data.countries[0]}) the scale fixes its mean and SD, so a multiverse says nothing. "
                "Name 'groups', 'fixed_items' or [scale] 'match', or run a trend."
            )

    def covariates(self, options: Options) -> Sequence[str]:
        return options.covariates

    def settings(self, data: Assessment, options: Options) -> dict[str, Any]:
        return options.model_dump()


class ScalingAnalysis(Analysis):
    TABLES = scaling_tables.TABLES

    @classmethod
    def of(cls, study: Study, methods: Sequence[str]) -> "ScalingAnalysis":
        prepared = _Preparation(study, study.multiverse).prepare()
        return cls(Plan.of(study.multiverse, methods, list(prepared.first.parts), study.weights), prepared)

    @property
    def curves(self) -> dict[str, Curve]:
        inputs = self.prepared.inputs
        curves: dict[str, Curve] = {}
        for variant, model in {(spec.variant, spec.model) for spec in self.plan.specs if spec.variant in inputs}:
            for data in inputs[variant].parts.values():
                curves |= {curve.name: curve for curve in item_curves(model, data).curves}
        return {name: curves[name] for name in sorted(curves) if name not in BUILT_IN}

    @property
    def is_small(self) -> bool:
        students = sum(data.dataset.sizes["student"] for data in self.prepared.first.parts.values())
        return self.plan.methods == ["ml"] and len(self.plan.specs) * students < SMALL_ML

    def memory(self) -> MemoryEstimate:
        plan = self.plan
        bayesian, dif_everywhere = plan.methods != ["ml"], any(spec.choices.dif_everywhere for spec in plan.specs)
        fit = max(fit_bytes(data, bayesian=bayesian, dif_everywhere=dif_everywhere) for data in self.parts)
        kept = len(plan.specs) * len(plan.methods) * sum(map(tree_bytes, self.prepared.first.parts.values()))
        return MemoryEstimate(data_bytes(self.parts), fit, kept)

    def order(self, key: Key) -> tuple[Any, ...]:
        """NUTS first; then by data and scoring. ML fits that share a calibration go together."""
        spec = key.spec
        alone = "" if key.method == "ml" else spec.dif
        data = spec.variant, key.part, key.target is not Target.FACTS, spec.scoring_levels
        return key.method != "nuts", *data, key.method, alone, spec.model

    def fitter_serves(self, key: Key) -> object:
        return key.spec.variant, key.part

    def fitter(self, key: Key) -> "Fitter":
        from bayesirt.inference.fitter import Fitter  # PyTensor is slow to import, and 'check' does without it

        inputs = self.prepared.inputs[key.spec.variant]
        return Fitter(inputs.parts[key.part], inputs.options)

    def fit(self, fitter: "Fitter", key: Key, seed: int) -> xr.DataTree:
        return fitter.fit(key.spec, key.method, seed, brief=True).tree

    def facts(self, fitter: "Fitter", key: Key) -> dict[str, xr.Dataset]:
        return fitter.facts(key.spec)

    def tables(self, fits: Fits) -> dict[str, list[pd.DataFrame]]:
        return scaling_tables.scaling_tables(self.plan, fits)
