"""Every column that holds a standard error or an interval, and what it claims to cover.

A test fails if a table has such a column that is not listed here.
"""

import re
from typing import Literal, NamedTuple

ERROR_COLUMN = re.compile(r"(^|_)(d?se|lower|upper|error)(_|$)")


class Claim(NamedTuple):
    """`errors` are an interval's two ends, or SEs whose squares add up.

    `about` is `items` for a claim about these items and `domain` for one about all that they sample; `held` is about
    the domain just where the specification holds the link error. `truth` names the columns of the large-sample table to
    cover. A pool's total error is about a specification taken at random, whose two values are `min` and `max`.
    """

    table: str
    estimate: str
    errors: tuple[str, ...]
    about: Literal["items", "domain", "held"] = "held"
    truth: tuple[str, ...] = ()

    @property
    def is_interval(self) -> bool:
        return self.errors[0].endswith("lower")


INTERVAL, GENERALISED, ANY_SPECIFICATION = (
    ("lower", "upper"),
    ("generalised_lower", "generalised_upper"),
    ("min", "max"),
)


def _single(table: str) -> list[Claim]:
    return [Claim(table, "estimate", ("se",)), Claim(table, "estimate", INTERVAL)]


def _pooled(table: str, *totals: str, about: Literal["domain", "held"] = "held") -> list[Claim]:
    return [
        Claim(table, "reference", ("reference_se",), about),
        Claim(table, "composite", ("composite_se",), "items"),
        *(Claim(table, "composite", (name,), about, ANY_SPECIFICATION) for name in ("total_se", *totals)),
        Claim(table, "composite", INTERVAL, about, ANY_SPECIFICATION),
    ]


def _generalised(table: str) -> list[Claim]:
    return [Claim(table, "composite", ("generalised_se",), "domain"), Claim(table, "composite", GENERALISED, "domain")]


def _trend(table: str) -> list[Claim]:
    return [
        Claim(table, "estimate", ("se",), "items"),
        Claim(table, "logits", ("se_logits",), "items"),
        Claim(table, "estimate", ("se", "link_error"), "domain"),
        Claim(table, "estimate", ("total_se",), "domain"),
        Claim(table, "estimate", INTERVAL, "domain"),
    ]


CLAIMS = [
    *_single("estimates"),
    *_pooled("summary", "total_se_net"),
    Claim("summary", "reference", ("composite_se", "link_error"), "domain"),
    *_generalised("summary"),
    Claim("ranks", "composite", INTERVAL),
    Claim("ranks", "composite", GENERALISED, "domain"),
    *_pooled("differences"),
    *_generalised("differences"),
    *_pooled("groups"),
    *_pooled("coefficients"),
    Claim("compare", "ml", ("ml_se",)),
    Claim("compare", "estimate", ("se",)),
    *(claim._replace(about="items") for claim in _single("item_parameters")),
    *_single("percentiles"),
    *_single("shares_above"),
    Claim("describe_values", "estimate", ("se",)),
    Claim("predictive_weights", "elpd", ("se",)),
    Claim("predictive_weights", "elpd_diff", ("dse",)),
    *_trend("trends"),
    *_trend("trend_estimates"),
    *_pooled("trend_summary", "total_se_net", about="domain"),
    *(claim._replace(about="items") for claim in _single("covariate_split")),
]

# These are sizes or ratios, with no interval to cover anything. The audit gives their mean beside the large-sample one.
SIZES = [
    *((table, "model_error") for table in ("summary", "differences", "groups", "coefficients", "trend_summary")),
    *((table, "model_error_net") for table in ("summary", "trend_summary")),
]
# Quotients and tests made of columns that are audited above, and a measure of ADVI's own convergence.
DERIVED = {
    "diagnostics": ["monte_carlo_error"],
    "summary": ["error_ratio"],
    "trend_summary": ["error_ratio"],
    "compare": ["se_ratio"],
    "significance": ["z_without_link_error", "p_without_link_error", "level_without_link_error"],
}
# Errors from sampling specifications, and not students. `benchmarks.sampled` sets them beside the whole grid.
OF_THE_FRACTION = {"variance_components": ["fraction_error"]}


def unlisted(name: str, columns: list[str]) -> list[str]:
    """A table's error columns that the audit does not know."""
    known = {error for claim in CLAIMS if claim.table == name for error in claim.errors}
    known |= {column for table, column in SIZES if table == name} | {
        *DERIVED.get(name, ()),
        *OF_THE_FRACTION.get(name, ()),
    }
    return [column for column in columns if ERROR_COLUMN.search(column) and column not in known]
