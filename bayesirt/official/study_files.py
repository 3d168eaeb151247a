"""Imported cycles as Parquet files, item and booklet tables, and a study file that runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from bayesirt.data.scoring import NOT_GIVEN, NOT_REACHED, OMITTED
from bayesirt.errors import InputError, listing
from bayesirt.files import csv_bytes
from bayesirt.official.imported import SCORING_RULES, Imported, Selection
from bayesirt.spec.curves import BY_ITEM
from bayesirt.spec.specification import Spec

WRITTEN = {OMITTED: 9, NOT_REACHED: 6}
COVARIATES = ("female", "age_months", "hisei", "other_language")
# Occupations are coded by ISCO-08 from this cycle on, which gives HISEI another scale.
HISEI_BREAK = 2012
ITEM_COLUMNS = ("item", "unit", "domain", "curve", "format", "subscale", "process")


def _responses(cycle: Imported) -> bytes:
    # A lookup from score to written code. The negative kinds of missing answer index it from the end.
    codes = np.arange(128, dtype=np.int8)
    codes[list(WRITTEN)] = list(WRITTEN.values())
    answers = {
        item: pd.arrays.IntegerArray(codes[scores], scores == NOT_GIVEN)
        for item, scores in zip(cycle.items["item"], cycle.scores.T, strict=True)
    }
    return cycle.students.join(pd.DataFrame(answers)).to_parquet(index=False)


def _links(cycles: Sequence[Imported]) -> pd.DataFrame:
    """A row of names for each link item. Items that share a name but are not the same item get the cycle added to it."""
    listed = pd.concat(cycle.items.assign(cycle=cycle.cycle) for cycle in cycles)
    listed = listed.sort_values("on_paper", kind="stable")
    listed["copy"] = listed.groupby(["cycle", "link", "top"]).cumcount()
    listed["same"] = listed.groupby(["link", "top", "copy"]).ngroup()
    if "curve" in listed:
        # An item has one curve: the 3PL if any cycle's labels show it to be multiple choice.
        listed["curve"] = listed.groupby("same")["curve"].transform("max")
    latest_namesake = listed.sort_values("cycle").groupby("item")["same"].last()
    clash = listed["same"] != latest_namesake.reindex(listed["item"]).to_numpy()
    listed["item"] = listed["item"].mask(clash, listed["item"] + "_" + listed["cycle"])
    for cycle in cycles:
        cycle_items = listed[listed["cycle"] == cycle.cycle].sort_index()
        is_renamed = cycle_items["item"] != cycle.items["item"]
        if is_renamed.any():
            renamed = listing(cycle_items["item"][is_renamed], 30)
            cycle.notes.append(
                f"Not linked, being other items or scored otherwise than their later namesakes: {renamed}."
            )
        cycle.ledger = cycle.ledger.assign(item=pd.Series(cycle_items["item"].to_numpy(), cycle.items["item"]))
        cycle.items["item"] = cycle_items["item"]
        if "curve" in cycle_items:
            cycle.items["curve"] = cycle_items["curve"]
    names = listed.pivot(index="same", columns="cycle", values="item").add_prefix("item_")
    return names[names.notna().sum(axis=1) > 1]


def _missing_levels(cycles: Sequence[Imported], official: str) -> list[str]:
    """Those that are true of the data and differ on them. The official one is first, or else the nearest to it."""
    levels = [level for level in SCORING_RULES if all(level in cycle.missing_levels for cycle in cycles)]
    if not levels:
        raise InputError(
            "Omitted answers are scored wrong in one cycle's files and blank in another's, so no rule treats the cycles "
            "alike. Give the unscored files, with their missing codes."
        )
    levels.sort(key=lambda level: (level != official, level == "ignored"))
    # With one kind of missing answer, two of the three rules are the same rule.
    kinds = [kind for kind in WRITTEN if any((cycle.scores == kind).any() for cycle in cycles)]
    distinct: dict[tuple[bool, ...], str] = {}
    for level in levels:
        wrong = Spec(missing=level).choices.wrong
        distinct.setdefault(tuple(kind in wrong for kind in kinds), level)
    return list(distinct.values())


def _ledger(cycle: Imported) -> pd.DataFrame:
    """`item` is a kept column's name in the study, which a trend may have changed."""
    ledger = cycle.ledger.rename_axis("column")
    is_kept = ledger["reason"] == ""
    item = ledger.get("item", ledger.index.to_series()).where(is_kept, "")
    return ledger.assign(kept=is_kept, item=item)[["label", "kept", "item", "reason"]].reset_index()


def _covariates(cycles: Sequence[Imported]) -> list[str]:
    names = [
        name
        for name in COVARIATES
        if all(name in cycle.students and cycle.students[name].notna().any() for cycle in cycles)
    ]
    if "hisei" in names and int(cycles[0].cycle) < HISEI_BREAK <= int(cycles[-1].cycle):
        names.remove("hisei")
        cycles[-1].notes.append(f"HISEI changed its scale in {HISEI_BREAK}, so it is no covariate of these trends.")
    return names


def _multiverse(cycles: Sequence[Imported], countries: int) -> dict[str, list[str]]:
    """The factors that the data support, each with the official choice first."""
    rules = cycles[-1].rules
    levels = {
        "model": ["2PL", "1PL", "3PLRH"],
        "dif": ["rmsd:0.08", "none", "rmsd:0.05"] if countries > 1 else ["none"],
    }
    for factor, choices in levels.items():
        choices.sort(key=rules[factor].__ne__)  # the official choice first
    if all("curve" in cycle.items for cycle in cycles):
        levels["model"].insert(0, BY_ITEM)
    levels["missing"] = _missing_levels(cycles, rules["missing"])
    has_units = all(cycle.items.groupby("domain")["unit"].nunique().min() > 1 for cycle in cycles)
    if has_units and not any(cycle.keys.get("adaptive") for cycle in cycles):
        levels["items"] = ["all", "half"]
    if all("booklets" in cycle.tables for cycle in cycles):
        levels["positions"] = ["all", "1-2", "1"]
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
        files["renamed_items.csv"] = csv_bytes(_links(cycles))
        data |= {"renamed_items": "renamed_items.csv", "cycles": {}}
    for cycle in cycles:
        suffix = f"-{cycle.cycle}" if several else ""
        files[f"responses{suffix}.parquet"] = _responses(cycle)
        side_tables = {"items": cycle.items.filter(ITEM_COLUMNS), "ledger": _ledger(cycle)} | cycle.tables
        files |= {f"{name}{suffix}.csv": csv_bytes(table) for name, table in side_tables.items()}
        cycle_keys = {"path": f"responses{suffix}.parquet", "item_table": f"items{suffix}.csv"}
        cycle_keys |= {key: value for key, value in cycle.keys.items() if value}
        if "booklets" in cycle.tables:
            cycle_keys["booklet_table"] = f"booklets{suffix}.csv"
        if several:
            data["cycles"].setdefault(cycle.cycle, {}).update(cycle_keys)
        else:
            data.update(cycle_keys)
    countries = min(cycle.students["country"].nunique() for cycle in cycles)
    covariates = _covariates(cycles)
    if countries == 1 and "female" in covariates:
        data["groups"] = ["female"]
    tables: dict[str, Any] = {"data": data, "multiverse": _multiverse(cycles, countries)}
    if selection.calibration:
        tables["multiverse"]["calibration"] = list(selection.calibration)
    if "fixed_items" in cycles[0].tables:
        tables["multiverse"] |= {"model": [BY_ITEM], "fixed_items": "fixed_items.csv"}
    if several:
        missing = _missing_levels(cycles, cycles[0].rules["missing"])[0]
        tables["trend"] = {"covariates": covariates, "model": cycles[0].rules["model"], "missing": missing}
    domains = {domain for cycle in cycles for domain in cycle.items["domain"]}
    if all(set(cycle.items["domain"]) <= set(cycle.match) for cycle in cycles):
        match = {domain: pattern for cycle in cycles for domain, pattern in cycle.match.items() if domain in domains}
        tables["scale"] = {"match": match}
    heading = ""
    for cycle in cycles:
        heading += f"# Data: {cycle.credit}.\n"
        for note in cycle.notes:
            heading += f"# {' '.join(note.split())}\n"
    return files | {"study.toml": (heading + tomli_w.dumps(tables)).encode()}
