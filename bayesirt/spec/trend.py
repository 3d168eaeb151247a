"""The [trend] table, and the trends that have names."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, field_validator

from bayesirt.data.columns import find
from bayesirt.data.settings import Names, Settings, as_list
from bayesirt.errors import InputError
from bayesirt.spec.factors import FACTORS, TREND_FACTORS
from bayesirt.spec.multiverse import TrendMultiverse
from bayesirt.spec.specification import TrendSpec

NAMED_TRENDS = {
    "original": TrendSpec("international", "linear"),
    "marginal": TrendSpec(),
    "conditional": TrendSpec(adjustment="conditional"),
    "hierarchical-marginal": TrendSpec("hierarchical"),
    "hierarchical-conditional": TrendSpec("hierarchical", adjustment="conditional"),
}
# The keys that say which trends are fitted and pooled. They change no single fit.
MULTIVERSE_KEYS = (*TREND_FACTORS, "hierarchical", "factors", "skip", "sample", "weights")
# Options of a scaling that a trend does not read.
UNUSED_OPTIONS = ("covariates", "calibration_sample")
LinkError = NonNegativeFloat | dict[str, NonNegativeFloat | dict[str, NonNegativeFloat]]


def _scoring_rule(given: str) -> str:
    rules = [name for name, level in FACTORS["missing"].levels.items() if "regressors" not in level.choices]
    return find(given, rules, "level of 'missing' for a trend")


class TrendSettings(Settings):
    """How trends are estimated: the keys of a study's [trend] table.

    Parameters
    ----------
    covariates
        The background columns that conditional trends hold constant.
    model, missing
        The curve, `1PL` or `2PL`, and the rule for missing answers.
    booklet_effects, joint_domains
        Whether booklets get effects, and ML imputes the domains together, where the data allow.
    plausible_values
        How many ML draws.
    link_error
        Published values in points, in place of the jackknife's: one, one for each domain, or for each domain and span.
    hierarchical
        Whether Bayesian methods add the hierarchical trends.
    parameters, link, adjustment, items
        Lists of the levels that `TrendSpec` takes, to pool. By default `marginal`, `original` and `conditional` are.
    factors, skip, sample
        As in `Multiverse`.
    weights
        Weights of levels other than 1, as in `{"link": {"linear": 0.5}}`.

    Examples
    --------
    >>> import bayesirt as bi
    >>> settings = bi.TrendSettings(parameters=["national", "international"], link=["joint", "linear"])
    >>> len(settings.multiverse())
    4
    """

    covariates: Names = ()
    model: Literal["1PL", "2PL"] = "1PL"
    missing: Annotated[str, AfterValidator(_scoring_rule)] = "all-wrong"
    booklet_effects: bool = True
    joint_domains: bool = True
    plausible_values: Annotated[int, Field(ge=2, le=200)] = 20
    link_error: LinkError | None = None
    hierarchical: bool = True
    parameters: Names = ()
    link: Names = ()
    adjustment: Names = ()
    items: Names = ()
    factors: Any = None
    skip: Annotated[tuple[dict[str, Any], ...], BeforeValidator(as_list)] = ()
    sample: int | None = None
    weights: dict[str, dict[str, NonNegativeFloat]] = Field(default_factory=dict)

    @field_validator(*TREND_FACTORS, mode="before")
    @classmethod
    def _known_levels(cls, levels: Any, field: Any) -> Any:
        name = field.field_name
        if not isinstance(as_list(levels), list | tuple):
            raise InputError(f"'{name}' must be a list of levels.")
        # Hierarchical trends are Bayesian only, so they stand beside the pool.
        known = [level for level in TREND_FACTORS[name].levels if level != "hierarchical"]
        return tuple(dict.fromkeys(find(str(level), known, f"level of '{name}'") for level in as_list(levels)))

    def multiverse(self) -> TrendMultiverse:
        """The trends to pool. Conditional ones need covariates."""
        possible = ["marginal", "conditional"] if self.covariates else ["marginal"]
        adjustments = [level for level in self.adjustment or ["marginal"] if level in possible]
        listed = {name: getattr(self, name) for name in TREND_FACTORS if getattr(self, name)}
        skip = list(self.skip)
        if listed and adjustments:
            levels = listed | {"adjustment": adjustments}
        else:
            # `marginal`, `original` and `conditional` are these levels' combinations but for the skipped ones.
            levels = {"parameters": ["national", "international"], "link": ["joint", "linear"], "adjustment": possible}
            skip += [{"parameters": "national", "link": "linear"}, {"parameters": "international", "link": "joint"}]
            if self.covariates:
                skip.append({"parameters": "international", "adjustment": "conditional"})
        multiverse = TrendMultiverse(**levels, factors=self.factors, skip=skip, sample=self.sample)
        for factor in multiverse.factors.values():
            for name, level in factor.levels.items():
                for key in level.options.keys() & UNUSED_OPTIONS:
                    raise InputError(
                        f"The level '{name}' of '{factor.name}' sets '{key}', which a trend's level cannot."
                    )
        return multiverse

    def named_trends(self) -> list[str]:
        """The names of the trends that these settings ask for."""
        return [
            name
            for name, spec in NAMED_TRENDS.items()
            if (self.covariates or spec.adjustment == "marginal")
            and (self.hierarchical or spec.parameters != "hierarchical")
        ]

    def published_link_error(self, domain: str, earlier: str, later: str) -> float | None:
        """In points: one number, one for each domain, or one for each domain and span such as "2000-2003"."""
        value: Any = self.link_error
        for key in (domain, f"{earlier}-{later}"):
            if isinstance(value, dict) and key:
                value = {name.casefold(): entry for name, entry in value.items()}.get(key.casefold())
        return value

    def as_table(self) -> dict[str, Any]:
        """As a study file would hold them."""
        table = self.model_dump(exclude_none=True, exclude={"factors"})
        return table | {"factors": self.multiverse().as_table()["factors"]} if self.factors else table
