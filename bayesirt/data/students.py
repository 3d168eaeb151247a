"""What a table says about its students: who they are, and how they were sampled."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data import columns
from bayesirt.data.design import jackknife_factors, variance_factor
from bayesirt.data.evident import EvidentDesign
from bayesirt.data.settings import DataSettings
from bayesirt.errors import InputError, listing
from bayesirt.limits import check_limit

ONE_COUNTRY = "sample"


def read_students(frame: pd.DataFrame, settings: DataSettings, evident: EvidentDesign) -> xr.Dataset:
    """Labels, weights and replicate factors along the dimension `student`."""

    def label(name: str | None, absent: str = "", verbatim: bool = False) -> tuple[str, np.ndarray]:
        if name is None:
            return "student", np.full(len(frame), absent, dtype=object)
        return "student", columns.required_labels(_column(frame, name), verbatim=verbatim)

    with evident.explaining_faults("weight"):
        weight = np.ones(len(frame))
        if settings.weight:
            weight = read_weights(_column(frame, settings.weight), in_any_unit=True)
    with evident.explaining_faults("school"):
        school = label(settings.school or None)
    coords = {key: label(getattr(settings, key)) for key in ("cycle", "stratum", "booklet")}
    coords |= {
        "school": school,
        "country": label(settings.country, ONE_COUNTRY, verbatim=True),
        "student_id": label(settings.student, verbatim=True),
        "row": ("student", frame.index.to_numpy()),
        "replicate_method": label(None),
    }
    students = xr.Dataset({"weight": ("student", weight)}, coords=coords)
    check_limit("countries", len(set(students["country"].values)), f"The column '{settings.country}'")
    if settings.student:
        _refuse_repeats(students)
    with evident.explaining_faults():
        return _with_replicates(students, frame, settings)


def _column(frame: pd.DataFrame, name: str) -> pd.Series:
    return frame[columns.find(name, frame)]


def _with_replicates(students: xr.Dataset, frame: pd.DataFrame, settings: DataSettings) -> xr.Dataset:
    weight = students["weight"].values
    method = (settings.replicate_method or "jk2-full").strip().lower()
    if settings.replicate_weights:
        names = replicate_columns(frame, settings)
        factors = np.empty((len(frame), len(names)), np.float32)
        for replicate, name in enumerate(names):
            factors[:, replicate] = read_weights(frame[name]) / np.where(weight > 0, weight, 1)
        factors = _on_the_weights_scale(factors, weight, students)
    elif settings.jk_zone and settings.jk_rep:
        half = columns.numbers(_column(frame, settings.jk_rep))
        if not np.isin(half, (0, 1)).all():
            raise InputError(f"Column '{settings.jk_rep}' must be 0 or 1 for every student.")
        zone = columns.required_labels(_column(frame, settings.jk_zone))
        factors = jackknife_factors(zone, half, method)
    else:
        return students
    variance_factor(method, factors.shape[1])
    students = students.assign_coords(replicate_method=("student", np.full(len(frame), method, dtype=object)))
    return students.assign(replicate_factor=(("student", "replicate"), factors))


def replicate_columns(frame: pd.DataFrame, settings: DataSettings) -> list[str]:
    """The replicate weights' columns, in the order of their numbers."""
    if not settings.replicate_weights:
        return []
    named = [columns.find(name, frame) for name in settings.named_columns()]
    matches = columns.match(settings.replicate_weights, [name for name in frame if name not in named])
    if len(matches) < 2:
        raise InputError(f"'replicate_weights' matches only {listing(matches)}; a variance needs at least two.")
    return sorted(matches, key=columns.natural_order)


def read_weights(column: pd.Series, *, in_any_unit: bool = False) -> np.ndarray:
    values = columns.numbers(column, in_any_unit=in_any_unit)
    bad = ~np.isfinite(values) | (values < 0)
    if bad.any():
        raise InputError(
            f"The weight '{column.name}' is empty, negative or infinite in data row {listing(column.index[bad])}."
        )
    return values


def read_domain_weights(column: pd.Series, general: np.ndarray, country: np.ndarray) -> np.ndarray:
    """A country has them for all its students or for none: the two weights may be on different scales."""
    given = pd.Series(columns.numbers(column), column.index, name=column.name)
    has_any = np.bincount(country, given.notna())[country] > 0
    return read_weights(given.where(has_any, general))


def _on_the_weights_scale(factors: np.ndarray, weight: np.ndarray, students: xr.Dataset) -> np.ndarray:
    """Undo a rescaling of the full weight alone, as when senate weights stand beside the official replicates."""
    keys = students[["cycle", "country"]].to_dataframe()
    for (_, country), rows in keys.groupby(["cycle", "country"]).indices.items():
        rows = rows[weight[rows] > 0]
        if not len(rows):
            continue
        # On the full weight's scale, the median replicate has the same total as the full weight.
        replicate_totals = weight[rows] @ factors[rows]
        scale = np.median(replicate_totals) / weight[rows].sum()
        factors[rows] /= scale or 1
        if not np.ptp(factors[rows], axis=0).max() > 1e-4:
            raise InputError(f"The replicate weights of {country} all equal its full weight, so they give no variance.")
        mean_by_student = factors[rows].mean(axis=1)
        if np.std(mean_by_student) > 0.7 * np.std(factors[rows]):
            raise InputError(
                f"The replicate weights of {country} do not vary around its full weight. Check that 'weight' is the "
                "weight they belong to, and that they are weights, not factors."
            )
    return factors


def _refuse_repeats(students: xr.Dataset) -> None:
    keys = students[["cycle", "country", "school", "student_id", "row"]].to_dataframe()
    repeated = keys[keys.duplicated(["cycle", "country", "school", "student_id"])]
    if len(repeated):
        first = repeated.iloc[0]
        raise InputError(
            f"Student {first['student_id']} of {first['country']} appears again in data row {first['row']} "
            f"({len(repeated):,} repeats in all). Remove the repeats, or name the 'school' or 'cycle' that tells them apart."
        )
