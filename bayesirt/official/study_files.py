"""Imported cycles as Parquet files, item and booklet tables, and a study file that runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from bayesirt.data.scoring import NOT_GIVEN, NOT_REACHED, OMITTED
from bayesirt.errors import listing
from bayesirt.official.imported import Imported, Selection
from bayesirt.spec.factors import LEVELS

WRITTEN = {OMITTED: 9, NOT_REACHED: 6}
COVARIATES = ("female", "age_months", "hisei", "other_language")


def _responses(cycle: Imported) -> bytes:
    codes = np.arange(128, dtype=np.int8)
    codes[list(WRITTEN)] = list(WRITTEN.values())
    answers = {
        item: pd.arrays.IntegerArray(codes[own], own == NOT_GIVEN)
        for item, own in zip(cycle.items["item"], cycle.scores.T, strict=True)
    }
    return cycle.students.join(pd.DataFrame(answers)).to_parquet(index=False)


def _links(cycles: Sequence[Imported]) -> pd.DataFrame:
    """A row of names for each link item. Items that share a name but are not the same item get the cycle added to it."""
    listed = pd.concat(cycle.items.assign(cycle=cycle.cycle) for cycle in cycles)
    listed = listed.sort_values("on_paper", kind="stable") if "on_paper" in listed else listed
    listed["copy"] = listed.groupby(["cycle", "link", "top"]).cumcount()
    listed["same"] = listed.groupby(["link", "top", "copy"]).ngroup()
    clash = listed["same"] != listed.groupby("item")["same"].transform("last")
    listed["item"] = listed["item"].mask(clash, listed["item"] + "_" + listed["cycle"])
    for cycle in cycles:
        own = listed[listed["cycle"] == cycle.cycle].sort_index()
        if (renamed := own["item"] != cycle.items["item"]).any():
            cycle.notes.append(
                f"Not linked, being other items or scored otherwise than their later namesakes: {listing(own['item'][renamed], 30)}."
            )
        cycle.items["item"] = own["item"]
    names = listed.pivot(index="same", columns="cycle", values="item").add_prefix("item_")
    return names[names.notna().sum(axis=1) > 1]


def _multiverse(cycles: Sequence[Imported], countries: int) -> dict[str, list[str]]:
    """The factors that the data support, each with the official choice first."""
    codes = {kind for kind in WRITTEN if any((cycle.scores == kind).any() for cycle in cycles)}
    levels = {"model": list(LEVELS["model"][:3]), "dif": list(LEVELS["dif"][:3]) if countries > 1 else ["none"]}
    # With one kind of missing answer, two of the three rules are the same rule.
    official = cycles[-1].rules["missing"]
    levels["missing"] = (
        list(LEVELS["missing"]) if len(codes) == 2 else [official] if not codes else [official, "ignored"]
    )
    if codes == {NOT_REACHED}:
        levels["missing"] = ["all-wrong", "omitted-wrong"]
    levels = {factor: sorted(own, key=cycles[-1].rules[factor].__ne__) for factor, own in levels.items()}
    if not any(cycle.keys.get("adaptive") for cycle in cycles):
        levels["items"] = list(LEVELS["items"])
    if all("booklets" in cycle.tables for cycle in cycles):
        levels["positions"] = list(LEVELS["positions"])
    return levels


def study_files(cycles: Sequence[Imported], selection: Selection) -> dict[str, bytes]:
    """Each file's content by its name."""
    several, files = len(cycles) > 1, {}
    data: dict[str, Any] = {key: key for key in ("country", "school", "student", "booklet")}
    data |= {
        "omitted": [WRITTEN[OMITTED]],
        "not_reached": [WRITTEN[NOT_REACHED]],
        "partial_credit": selection.partial_credit,
    }
    if several:
        files["renamed_items.csv"] = _links(cycles).to_csv(index=False).encode()
        data |= {"renamed_items": "renamed_items.csv", "cycles": {}}
    for cycle in cycles:
        suffix = f"-{cycle.cycle}" * several
        files[f"responses{suffix}.parquet"] = _responses(cycle)
        for name, table in ({"items": cycle.items[["item", "unit", "domain"]]} | cycle.tables).items():
            files[f"{name}{suffix}.csv"] = table.to_csv(index=False).encode()
        own = {"path": f"responses{suffix}.parquet", "item_table": f"items{suffix}.csv"} | {
            key: value for key, value in cycle.keys.items() if value
        }
        own |= {"booklet_table": f"booklets{suffix}.csv"} if "booklets" in cycle.tables else {}
        (data["cycles"].setdefault(cycle.cycle, {}) if several else data).update(own)
    countries = min(cycle.students["country"].nunique() for cycle in cycles)
    covariates = [
        name
        for name in COVARIATES
        if all(name in cycle.students and cycle.students[name].notna().any() for cycle in cycles)
    ]
    if countries == 1 and "female" in covariates:
        data["groups"] = ["female"]
    tables: dict[str, Any] = {"data": data, "multiverse": _multiverse(cycles, countries)}
    if selection.calibration:
        tables["multiverse"]["calibration"] = list(selection.calibration)
    if several:
        tables["trend"] = {"covariates": covariates} | {key: cycles[0].rules[key] for key in ("model", "missing")}
    domains = {domain for cycle in cycles for domain in cycle.items["domain"]}
    if all(set(cycle.items["domain"]) <= set(cycle.match) for cycle in cycles):
        tables["scale"] = {
            "match": {
                domain: pattern for cycle in cycles for domain, pattern in cycle.match.items() if domain in domains
            }
        }
    heading = "".join(
        f"# {line}\n"
        for cycle in cycles
        for line in (f"Data: {cycle.credit}.", *(" ".join(note.split()) for note in cycle.notes))
    )
    return files | {"study.toml": (heading + tomli_w.dumps(tables)).encode()}
