"""Simulated answers written in the layouts of the official files."""

import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import bayesirt as bi
from bayesirt.official.syntax import parse_syntax
from benchmarks.common import DATA

MISSING = {6: "Not Reached", 7: "Not Applicable", 8: "Invalid", 9: "No Response"}
ONE_DIGIT = {0: "No credit", 1: "Full credit"} | MISSING
TWO_DIGIT = {0: "00 - No credit", 1: "01 - No credit", 11: "11 - Full credit", 12: "12 - Full credit"}
TWO_DIGIT |= {90 + value: label for value, label in MISSING.items()}
STEMS = {2015: "CY6_MS_CMB_STU", 2018: "CY07_MSU_STU", 2022: "CY08MSP_STU"}


def real(name):
    if not (DATA / name).is_dir():
        pytest.skip(f"{name} is not here")
    return DATA / name


def codebook(path):
    """Each column's label, and its codes with theirs."""
    book = {}
    for name, label, code, text, _ in pd.read_csv(path, dtype=str, keep_default_na=False).to_numpy():
        if name:
            book[name] = label, (codes := {})
        elif code:
            codes[code] = text
    return book


def reference_run(folder):
    """The summary of an imported study's reference specification, which must converge."""
    study = bi.load_study(folder)
    study = bi.Study(study.data, bi.Multiverse(**study.multiverse.reference.levels), study.options)
    results = bi.run(study, ["ml"], workers=1, progress=False)
    assert results.failures().empty
    return results.summary()


def write_spss_cycle(twin, year, folder, paper_country=None):
    """COG and QQQ zips from a simulated 2018 twin. Returns their paths."""
    frame, rng = twin.responses, np.random.default_rng(year)
    number = pd.factorize(frame["country"])[0] + 1
    on_paper = frame["country"] == paper_country
    keys = pd.DataFrame(
        {
            "CNT": frame["country"],
            "CNTSCHID": number * 1e5 + frame["school"],
            "CNTSTUID": number * 1e5 + frame["student"],
        }
    )
    columns, labels, values = {"ADMINMODE": 2.0 - on_paper, "BOOKID": frame["booklet"].astype(float)}, {}, {}
    for item in twin.items["item"]:
        codes, coded = frame[item].astype(float), item.startswith("D")
        if coded:
            codes = codes.map({0: 0, 1: 11, 6: 96, 9: 99}) + rng.integers(2, size=len(codes)) * (codes < 2)
        kinds = {item: ("(Coded Response)" if coded else "(Scored Response)", codes.mask(on_paper))}
        kinds[f"P{item[1:-1]}" + ("" if coded else "S")] = (
            "(Coded Paper Response)" if coded else "(Paper Scored Response)",
            codes.where(on_paper),
        )
        kinds[f"C{item[1:-1]}T"] = "(Timing)", codes * 1000
        for name, (kind, own) in kinds.items():
            columns[name], labels[name] = own, f"A unit - Q01 {kind}"
            if kind != "(Timing)":
                values[name] = TWO_DIGIT if coded else ONE_DIGIT
    missing = {
        name: [{"lo": min(code for code in own if own[code] == "Not Reached"), "hi": max(own)}]
        for name, own in values.items()
    }
    share = frame[twin.items["item"]].eq(1).mean(axis=1).astype(float)
    background = {
        "ST004D01T": 2.0 - frame["female"],
        "AGE": rng.uniform(15.3, 16.3, len(frame)).round(2),
        "W_FSTUWT": frame["weight"],
    }
    background |= {"HISEI": np.where(rng.random(len(frame)) < 0.05, 999, 50 + 15 * frame["escs"].clip(-3, 3))}
    background |= {f"W_FSTURWT{one}": frame[f"weight_r{one}"].astype(float) for one in range(1, 81)}
    background |= {f"PV{one}MATH": 300 + 400 * share + rng.normal(0, 20, len(frame)) for one in range(1, 11)}
    paths = []
    for kind, table, options in (
        (
            "COG",
            keys.join(pd.DataFrame(columns)),
            {"column_labels": labels, "variable_value_labels": values, "missing_ranges": missing},
        ),
        ("QQQ", keys.join(pd.DataFrame(background)).sample(frac=1, random_state=1), {}),
    ):
        file = folder / f"{STEMS[year]}_{kind}.sav"
        pyreadstat.write_sav(table, file, row_compress=True, **options)
        paths.append(folder / f"{year}_{kind}.zip")
        with zipfile.ZipFile(paths[-1], "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.write(file, f"{kind}/{file.name}")
    return paths


def write_fixed_width(syntax_file, folder, values):
    """The data file that an official syntax describes, blank but for `values` by column name."""
    syntax = parse_syntax(syntax_file.read_text("cp1252"))
    table = np.full((len(values), max(field.stop for field in syntax.fields.values())), " ", "U1")
    for name, column in values.items():
        start, stop, _ = syntax.fields[name]
        table[:, start:stop] = [list(str(cell)[: stop - start].rjust(stop - start)) for cell in column]
    (folder / syntax.data_file).write_text("\r\n".join(map("".join, table)), "cp1252")
    return [syntax_file, folder / syntax.data_file]
