"""A sampled multiverse's variance components beside the whole grid's. Run `python -m benchmarks.sampled`."""

import tempfile
from dataclasses import replace

import numpy as np
import pandas as pd

import bayesirt as bi
from benchmarks.common import DATA

SAMPLE = 300
# A main component may be off by this share, or by this many points.
MOST_SHARE, MOST_POINTS = 0.1, 0.1


def simulated(folder: str) -> bi.Study:
    """`wide` on the simulated twin of PISA 2018, with 8 countries."""
    twin = bi.simulate_pisa2018(students=16_000, countries=8)
    return bi.load_study(replace(twin, tables=twin.tables | {"multiverse": {"use": "wide"}}).write(folder))


def real(folder: str) -> bi.Study:
    """The OECD's PISA 2009 reading data have neither weights nor partial credit, so two other factors stand in."""
    levels = simulated(folder).multiverse.levels
    built_in = {factor: levels[factor] for factor in ("model", "dif", "missing", "items", "positions", "calibration")}
    factors = {
        "students": {"all": {}, "home-language": {"where": {"homelang": "testlang"}}},
        "conditioning": {"none": {}, "sex": {"covariates": ["sex"]}},
    }
    return bi.Study(bi.load_study(DATA / "pisa2009-reading").data, bi.Multiverse(**built_in, factors=factors))


def compared(study: bi.Study, folder: str) -> pd.DataFrame:
    """The second run finds its fits in the folder."""
    table, tables = study.multiverse.as_table(), []
    for sample in (None, SAMPLE):
        multiverse = bi.Multiverse(**table | {"sample": sample})
        results = bi.run(replace(study, multiverse=multiverse), ["ml"], folder)
        print(f"{len(multiverse):,} specifications, of which {len(results.failures())} failed")
        tables.append(results.variance_components().set_index(["parameter", "country", "component"]))
    whole, sampled = (components[["srvc", "srvc_net"]].stack() for components in tables)
    both = (
        pd.DataFrame({"whole": whole, "sampled": sampled}).rename_axis([*tables[0].index.names, "kind"]).reset_index()
    )
    both = both.merge(tables[1]["fraction_error"].reset_index())
    both = both[both["component"].isin(["total", *study.multiverse.levels])]
    gap = (both["sampled"] - both["whole"]).abs()
    within = gap <= np.maximum(MOST_SHARE * both["whole"], MOST_POINTS)
    return both.assign(gap=gap, within=within, covered=gap <= 2 * both["fraction_error"])


if __name__ == "__main__":
    for make in (simulated, real) if DATA.is_dir() else (simulated,):
        print(f"\n{make.__doc__}")
        with tempfile.TemporaryDirectory() as scratch:
            rows = compared(make(f"{scratch}/data"), f"{scratch}/results")
        print(rows.query("country == 'all'").round(3).to_string(index=False))
        by_kind = rows.assign(of=np.where(rows["country"] == "all", "average", "countries")).groupby(["of", "kind"])
        print(by_kind.agg({"kind": "size", "within": "sum", "covered": "sum", "gap": "max"}))
