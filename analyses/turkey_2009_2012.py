"""Turkey from PISA 2009 to 2012 (OECD data) by the full procedure of Gebhardt and Adams, beside the official trend."""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import bayesirt as bi

PLAUSIBLE = {"mathematics": "PV*MATH", "reading": "PV*READ", "science": "PV*SCIE"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("study", nargs="?", default=Path(__file__).parents[2] / "shared/data/pisa-turkey-trend/study.toml")
study = bi.load_study(parser.parse_args().study)
full = study.trend.replace(booklet_effects=True, joint_domains=True)
study = replace(study, options=bi.Options(scale={"match": PLAUSIBLE}), trend=full)

official = {}
for domain, pattern in PLAUSIBLE.items():
    first, last = (bi.describe_values(study.data.select(cycle=cycle), pattern).iloc[0] for cycle in study.data.cycles)
    official[domain] = {
        "official": last["estimate"] - first["estimate"],
        "official_se": np.hypot(first["se"], last["se"]),
    }
results = bi.run_trends(study, ["ml"])
ours = results.trends().pivot(index="domain", columns="trend", values=["estimate", "se", "link_error"])
ours.columns = [f"{trend} {name}" for name, trend in ours]
print(f"Points, on the official scale of 2009\n{pd.DataFrame(official).T.join(ours).round(1).T}\n")

# What could account for a gap between our marginal trend and the official one?
variants = {
    "the full procedure": full,
    "no booklet effects": full.replace(booklet_effects=False, joint_domains=False),
    "link items only": full.replace(items=["link"], joint_domains=False),
    "not reached ignored": full.replace(missing="omitted-wrong", joint_domains=False),
}
marginal = {}
for name, settings in variants.items():
    table = bi.run_trends(replace(study, trend=settings), ["ml"]).summary().query("parameter == 'mean'")
    marginal[name] = table.set_index("domain")["reference"]
print(f"The marginal trend under other choices\n{pd.DataFrame(marginal).round(1).T}\n")

# Official values carry international item difficulties. If those suited Turkey, a student's plausible value would
# predict the same score on the link items in both cycles.
print("Link items, with no item response model")
for domain, pattern in PLAUSIBLE.items():
    data = study.data.select(domain)
    scores = data.dataset["responses"].to_pandas().replace({-1: np.nan, -3: 0})
    later, weight = data.cycle_index == 1, data.dataset["weight"].values
    link = scores.loc[:, scores[later].notna().any() & scores[~later].notna().any()]
    values = data.background.filter(regex=pattern.replace("*", ".")).astype(float)
    fits = []
    for (_, own), (_, value) in product(link.items(), values.items()):
        seen, root = own.notna().to_numpy(), np.sqrt(weight)
        terms = np.column_stack([np.ones(len(own)), later, value])
        fits.append(np.linalg.lstsq((terms * root[:, None])[seen], (own * root)[seen])[0])
    _, by_cycle, by_point = np.mean(fits, axis=0)
    print(
        f"  {domain}: at equal official plausible values, 2012's students score as if {by_cycle / by_point:+.1f} points abler"
    )
