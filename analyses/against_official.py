"""Our figures and SEs on the matched scale, beside those of the official plausible values.

The PISA data are the OECD's, and the TIMSS data the IEA's. The official side uses no code of bayesirt's but its
importer: each figure is recomputed for every replicate and plausible value, and combined by Rubin's rules.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import filter as matching
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

import bayesirt as bi

PISA_VALUES = {"mathematics": "PV*MATH", "reading": "PV*READ", "science": "PV*SCIE"}
TIMSS_VALUES = {"mathematics": "?SMMAT0?", "science": "?SSSCI0?"}
FAY_FACTOR = 0.5
GAP = "girls less boys"


@dataclass(frozen=True)
class DataSet:
    """`files` are official ones to import. Without them, `folder` holds a study already."""

    title: str
    folder: str
    files: tuple[str, ...] = ()

    @property
    def is_pisa(self) -> bool:
        return self.title.startswith("PISA")

    @property
    def credit(self) -> str:
        return "the OECD" if self.is_pisa else "the IEA"

    @property
    def plausible_values(self) -> dict[str, str]:
        return PISA_VALUES if self.is_pisa else TIMSS_VALUES


DATA_SETS = {
    "albania": DataSet("TIMSS 2023 grade 4, Albania alone", "timss2023-official", ("asaalbm8.rdata",)),
    "armenia": DataSet("TIMSS 2023 grade 4, Armenia alone", "timss2023-official", ("asaarmm8.rdata",)),
    "australia": DataSet("TIMSS 2023 grade 4, Australia alone", "timss2023-official", ("asaausm8.rdata",)),
    "together": DataSet(
        "TIMSS 2023 grade 4, Albania, Armenia and Australia together",
        "timss2023-official",
        ("asaalbm8.rdata", "asaarmm8.rdata", "asaausm8.rdata"),
    ),
    "new-zealand": DataSet("TIMSS 2023 grade 8, New Zealand", "timss2023-grade8-official", ("bsanzlm8.rdata",)),
    "turkey": DataSet("PISA 2009 and 2012, Turkey", "pisa-turkey-trend"),
    "uruguay": DataSet(
        "PISA 2006, Uruguay",
        "pisa2006-uruguay-official",
        ("INT_Cogn06_T_Dec07.txt", "PISA2006_SPSS_cognitive_item.sps", "student.csv.gz"),
    ),
    "turkey-2019-grade-4": DataSet("TIMSS 2019 grade 4, Turkey", "timss2019-official", ("asaturm7.rdata",)),
    "turkey-2019-grade-8": DataSet("TIMSS 2019 grade 8, Turkey", "timss2019-official", ("bsaturm7.rdata",)),
    "turkey-2019-bridge": DataSet("TIMSS 2019 grade 8 on paper, Turkey", "timss2019-official", ("bsaturb7.rdata",)),
    "turkey-2015": DataSet("PISA 2015, Turkey", "pisa2015-turkey-official", ("PISA_COG_2015.rda", "PISA_STU_2015.rda")),
}


class Figure(NamedTuple):
    estimate: float
    se: float

    def less(self, other: "Figure") -> "Figure":
        """The difference between two independent samples."""
        return Figure(self.estimate - other.estimate, float(np.hypot(self.se, other.se)))


# By country, or pair of countries, and the figure's name.
Figures = dict[tuple[str, str], Figure]


def replicate_weights(students: pd.DataFrame) -> tuple[np.ndarray, float]:
    """The full weight and then each replicate's, a column each, and the factor of their squared deviations."""
    if "JKZONE" not in students:
        replicates = students[matching(students.columns, "W_FST*R*")].to_numpy(float)
        factor = 1 / (replicates.shape[1] * (1 - FAY_FACTOR) ** 2)
        return np.column_stack([students["W_FSTUWT"], replicates]), factor
    # Since 2015 TIMSS has two replicates a zone: each doubles one half of the zone and drops the other.
    weight = students["TOTWGT"].to_numpy(float)
    zone = students["JKZONE"].to_numpy(int)
    half = students["JKREP"].to_numpy(int)
    replicates = [
        weight * np.where(zone == changed, 2 * (half == doubled), 1)
        for changed, doubled in product(np.unique(zone), (0, 1))
    ]
    return np.column_stack([weight, *replicates]), 0.5


def weighted_means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A row for each column of weights, and a column for each plausible value."""
    return weights.T @ values / weights.sum(axis=0)[:, None]


def rubins_rules(estimates: np.ndarray, factor: float) -> Figure:
    """From a row for the full weight and each replicate, and a column for each plausible value."""
    full, replicates = estimates[0], estimates[1:]
    sampling_variance = factor * np.square(replicates - full).sum(axis=0).mean()
    imputation_variance = (1 + 1 / len(full)) * full.var(ddof=1)
    return Figure(float(full.mean()), float(np.sqrt(sampling_variance + imputation_variance)))


def official_figures(students: pd.DataFrame, pattern: str) -> Figures:
    """Of all the students of one cycle, with answers in the domain or not, as the official reports count them."""
    figures: Figures = {}
    for country, own in students.groupby("country"):
        values = own[matching(own.columns, pattern)].to_numpy(float)
        weights, factor = replicate_weights(own)
        female = own["female"].to_numpy(float, na_value=np.nan)
        mean = weighted_means(values, weights)
        sd = np.sqrt(weighted_means(values**2, weights) - mean**2)
        girls = weighted_means(values[female == 1], weights[female == 1])
        boys = weighted_means(values[female == 0], weights[female == 0])
        figures[country, "mean"] = rubins_rules(mean, factor)
        figures[country, "sd"] = rubins_rules(sd, factor)
        figures[country, GAP] = rubins_rules(girls - boys, factor)
    for country, versus in combinations(sorted(students["country"].unique()), 2):
        figures[f"{country} less {versus}", "mean"] = figures[country, "mean"].less(figures[versus, "mean"])
    return figures


def our_figures(tree: xr.DataTree) -> Figures:
    figures: Figures = {}
    for country, parameter in product(tree["summary"]["country"].values, ("mean", "sd")):
        statistics = tree["summary"][f"country_{parameter}"].sel(country=country, statistic=["estimate", "se"])
        figures[country, parameter] = Figure(*statistics.values)
    for gap in bi.groups(tree).query("parameter == 'mean' and group == '1' and versus == '0'").itertuples():
        figures[gap.country, GAP] = Figure(gap.estimate, gap.se)
    for pair in bi.differences(tree).query("parameter == 'mean'").itertuples():
        figures[f"{pair.country} less {pair.versus}", "mean"] = Figure(pair.estimate, pair.se)
    return figures


def side_by_side(ours: Figures, official: Figures, **keys: str) -> Iterator[dict[str, str | float]]:
    for (country, name), theirs in official.items():
        own = ours[country, name]
        yield keys | {
            "country": country,
            "figure": name,
            "estimate": own.estimate,
            "se": own.se,
            "official": theirs.estimate,
            "official_se": theirs.se,
            "se_ratio": own.se / theirs.se,
        }


def load(data_set: DataSet, data_folder: Path, scratch: Path) -> tuple[bi.Study, pd.DataFrame]:
    """The study on the matched scale with the sexes as groups, and its students with `country` and `cycle`."""
    folder = data_folder / data_set.folder
    if data_set.files:
        study = bi.load_study(bi.import_files([folder / name for name in data_set.files], scratch, progress=False).path)
        students = pd.read_parquet(study.data.settings.path).copy().assign(cycle="")
    else:
        study = bi.load_study(folder)
        students = pd.read_csv(study.data.settings.path, dtype={"year": str})
        students = students.rename(columns={"cnt": "country", "year": "cycle"})
    data = bi.Assessment.from_file(**dict(study.data.settings) | {"groups": ["female"]})
    options = bi.Options(scale={"match": data_set.plausible_values})
    return bi.Study(data, study.multiverse, options), students


def compare_cycles(data_set: DataSet, study: bi.Study, students: pd.DataFrame, methods: Sequence[str]) -> pd.DataFrame:
    """Each domain and cycle on its own, under the study's reference specification."""
    rows = []
    for (domain, pattern), (cycle, own) in product(data_set.plausible_values.items(), students.groupby("cycle")):
        official = official_figures(own, pattern)
        data = study.data.select(domain, cycle or None)
        for method in methods:
            tree = bi.fit(data, study.multiverse.reference, method, scale={"match": pattern})
            used = tree.attrs["method_used"]
            label = method if used == method else f"{method}, then {used}"
            rows.extend(side_by_side(our_figures(tree), official, domain=domain, cycle=cycle, method=label))
    return pd.DataFrame(rows)


def compare_trends(data_set: DataSet, study: bi.Study, students: pd.DataFrame, methods: Sequence[str]) -> pd.DataFrame:
    """The marginal trend in the mean, from the first cycle to the last. Neither side's SE holds link error."""
    first, last = students["cycle"].min(), students["cycle"].max()
    results = bi.run_trends(study, methods, workers=1, progress=False)
    trends = results.trends().query("trend == 'marginal' and `from` == @first and to == @last")
    rows = []
    for trend in trends.itertuples():
        pattern = data_set.plausible_values[trend.domain]
        before = official_figures(students[students["cycle"] == first], pattern)[trend.country, "mean"]
        after = official_figures(students[students["cycle"] == last], pattern)[trend.country, "mean"]
        ours = {(trend.country, "trend"): Figure(trend.estimate, trend.se)}
        official = {(trend.country, "trend"): after.less(before)}
        rows.extend(side_by_side(ours, official, domain=trend.domain, cycle=f"{first} to {last}", method=trend.method))
    return pd.DataFrame(rows)


def markdown(table: pd.DataFrame) -> str:
    """With the methods of one figure on neighbouring rows."""
    keys = ["domain", "cycle", "country", "figure"]
    order = table.groupby(keys, sort=False).ngroup().sort_values(kind="stable").index
    table = table.loc[order, [*keys, "method", "estimate", "se", "official", "official_se", "se_ratio"]]
    if not any(table["cycle"]):
        table = table.drop(columns="cycle")
    return table.to_markdown(index=False, floatfmt=".2f")


def report(data_set: DataSet, data_folder: Path, methods: Sequence[str]) -> str:
    if not (data_folder / data_set.folder).is_dir():
        return f"The data folder has no {data_set.folder}."
    with tempfile.TemporaryDirectory() as scratch:
        try:
            study, students = load(data_set, data_folder, Path(scratch))
        except bi.InputError as refusal:
            return f"The importer refuses {', '.join(data_set.files)}: {refusal}"
    tables = [compare_cycles(data_set, study, students, methods)]
    if students["cycle"].nunique() > 1:
        tables.append(compare_trends(data_set, study, students, methods))
    heading = f"Data by {data_set.credit}. Specification: {study.multiverse.reference.label}."
    return "\n\n".join([heading, *map(markdown, tables)])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path(__file__).parents[2] / "shared/data")
    parser.add_argument("--data-set", action="append", choices=DATA_SETS, help="may be repeated; by default all")
    parser.add_argument(
        "--method",
        action="append",
        choices=["ml", "laplace", "advi", "nuts"],
        help="may be repeated; by default ml and advi",
    )
    chosen = parser.parse_args(arguments)
    for name in chosen.data_set or DATA_SETS:
        print(f"## {DATA_SETS[name].title}\n")
        print(report(DATA_SETS[name], chosen.data, chosen.method or ["ml", "advi"]), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
