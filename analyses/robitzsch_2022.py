"""Robitzsch (2022): Tables 1, 2, 3 and A1 and Figures 1 and 2, with the published figures beside them."""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import altair as alt
import pandas as pd

import bayesirt as bi

PAPERS_NAMES = {
    "Total": "total",
    "Items": "items",
    "Model": "model",
    "Pos": "positions",
    "RMSD": "dif",
    "Score": "missing",
}


def table_1(components: pd.DataFrame, summary: pd.DataFrame) -> pd.DataFrame:
    ours = components.query("country == 'all'").pivot(index="component", columns=["parameter", "method"], values="srvc")
    # The paper's "Total" is the mean model error, while its other rows are root mean squares.
    ours.loc["total"] = summary.groupby(["parameter", "method"])["model_error"].mean()
    paper = bi.published("robitzsch-2022-table1").set_index("component")
    ours.index = [frozenset(name.split(":")) for name in ours.index]
    ours = ours.reindex([frozenset(PAPERS_NAMES[word] for word in name.split(" × ")) for name in paper.index])
    paper.columns = pd.MultiIndex.from_product([paper.columns, ["published"]])
    return paper.join(ours.set_axis(paper.index)).sort_index(axis="columns")


def country_table(number: int, components: pd.DataFrame, summary: pd.DataFrame) -> pd.DataFrame:
    paper, parameter = bi.published(f"robitzsch-2022-table{number}"), {2: "mean", 3: "sd"}[number]
    factors = components[components["parameter"] == parameter].pivot(
        index=["method", "country"], columns="component", values="srvc"
    )
    ours = summary[summary["parameter"] == parameter].rename(columns={"n_students": "n", "reference_se": "se"})
    both = pd.concat([ours.join(factors, on=["method", "country"]), paper.assign(method="published")])
    return both[both["country"].isin(ours["country"])].set_index(["country", "method"]).sort_index()[paper.columns[1:]]


def table_a1(results: bi.Results, methods: list[str]) -> pd.DataFrame:
    paper, letters = (
        bi.published("robitzsch-2022-tableA1").set_index("item"),
        {"slope": "a", "difficulty": "b", "asymmetry": "delta"},
    )
    tables = {"published": paper}
    for method in methods:
        columns = {}
        for model in results.plan.levels["model"]:
            try:
                items = results.fit(bi.Spec(**results.plan.reference.levels | {"model": model}), method)["items"]
            except bi.FitError:
                continue  # named among the failures
            for name, values in items["parameters"].sel(statistic="estimate").to_pandas().items():
                columns[f"{letters.get(name, name)}_{model}"] = values
        tables[method] = pd.DataFrame(columns)
    table = pd.concat(tables, names=["method", "item"]).swaplevel().sort_index()
    return table.loc[table.index.isin(tables[methods[0]].index, level="item")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", help="a study of one domain and cycle; without it, the simulated twin")
    parser.add_argument("--out", type=Path, default=Path("results/robitzsch-2022"))
    parser.add_argument("--method", action="append", help="default: ml and advi")
    parser.add_argument(
        "--calibration-sample", type=int, nargs="?", const=996, help="students a country; the paper's is 996"
    )
    parser.add_argument("--countries", nargs="+", default=["AUT", "ESP", "NLD", "USA"], help="those of Figures 1 and 2")
    arguments = parser.parse_args()
    methods, out = arguments.method or ["ml", "advi"], arguments.out

    study = bi.load_study(arguments.study or bi.simulate_pisa2018().write(out / "simulated-data"))
    if len(study.data.parts) > 1:
        parser.error("the paper's tables are for one domain in one cycle")
    if arguments.calibration_sample:
        study = replace(study, options=study.options.replace(calibration_sample=arguments.calibration_sample))
    results = bi.run(study, methods, out)
    label = (
        "SIMULATED data: only the rows and columns marked 'published' are real"
        if results.simulated
        else "The study's data"
    )
    components, summary = results.variance_components(), results.summary()
    tables = {"1": table_1(components, summary), "A1": table_a1(results, methods)}
    tables |= {str(number): country_table(number, components, summary) for number in (2, 3)}
    for number, table in sorted(tables.items()):
        print(f"\nTable {number}. {label}\n{table.round(2).to_string()}")
        bi.save_table(table.round(3), out / f"table-{number}.csv", simulated=results.simulated)
    countries = [name for name in arguments.countries if name in study.data.countries] or study.data.countries[:4]
    for (number, parameter), method in product(enumerate(("mean", "sd"), start=1), methods):
        panels = [bi.plot_specification_curve(results, name, method=method, parameter=parameter) for name in countries]
        alt.concat(*panels, columns=2).save(out / f"figure-{number}-{method}.png")
    print(f"\n{results}\nTables and figures are in {out}")
    return 3 if len(results.failures()) else 0


if __name__ == "__main__":
    raise SystemExit(main())
