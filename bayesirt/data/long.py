"""Tables with a row for each answer, turned into a row for each student."""

from contextlib import nullcontext

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.evident import EvidentDesign
from bayesirt.data.scoring import NO_ROW
from bayesirt.data.settings import DataSettings
from bayesirt.errors import InputError
from bayesirt.limits import check_limit, check_memory


def widened(frame: pd.DataFrame, settings: DataSettings, evident: EvidentDesign) -> tuple[pd.DataFrame, list[str]]:
    """The wide table and its items. Columns that vary within a student, such as response times, are dropped."""
    assert settings.item_column and settings.score_column
    item, score = (frame[columns.find(name, frame)] for name in (settings.item_column, settings.score_column))
    identifiers = (settings.cycle, settings.country, settings.school, settings.student)
    keys = [columns.find(name, frame) for name in identifiers if name]
    labels = pd.DataFrame({name: columns.labels(frame[name], verbatim=True) for name in keys})
    student = labels.groupby(keys, sort=False).ngroup().to_numpy()
    item_index, names = pd.factorize(columns.required_labels(item, verbatim=True))
    check_limit("items", len(names), f"The column '{item.name}'")
    check_memory(8 * (student.max() + 1) * len(names), "A row for each student", "Check 'student' and 'item_column'.")
    repeated = pd.Series(student * len(names) + item_index).duplicated().to_numpy()
    if repeated.any():
        raise InputError(
            f"Data row {frame.index[repeated][0]} gives a student a second answer to '{names[item_index[repeated][0]]}'. "
            "Remove the repeats, or name the 'school' or 'cycle' that tells the students apart."
        )
    background = frame.drop(columns=[item.name, score.name])
    most_values = background.groupby(student).nunique().max()
    varying = [name for name, count in most_values.items() if count > 1 and name not in keys]
    named = {columns.find(name, frame) for name in settings.named_columns()}
    for name in set(varying) & named:
        with evident.explaining_faults() if name in evident.keys.values() else nullcontext():
            raise InputError(f"Column '{name}' has more than one value for some student.")
    first_rows = np.unique(student, return_index=True)[1]
    students = background.drop(columns=varying).groupby(student).first().set_axis(frame.index[first_rows])
    cells = np.full((len(students), len(names)), NO_ROW, dtype=object)
    cells[student, item_index] = score.to_numpy(object)
    wide = pd.concat([students, pd.DataFrame(cells, students.index, names)], axis="columns")
    declared = frame.attrs.get("missing", {})
    wide.attrs["missing"] = declared | dict.fromkeys(names, declared.get(score.name, []))
    return wide, list(names)
