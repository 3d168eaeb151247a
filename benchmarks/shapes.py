"""The data sets that the benchmarks run on. The real ones are left out where they are absent."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from scipy.special import expit

import bayesirt as bi
from bayesirt.model.responses import score_responses
from bayesirt.simulate.pisa2018 import STUDENTS
from bayesirt.simulate.simulated import Simulated
from benchmarks.common import DATA

Design = Callable[[int, int, np.random.Generator], np.ndarray]


def complete(students: int, items: int, rng: np.random.Generator) -> np.ndarray:
    return np.ones((students, items), bool)


def tenth_at_random(students: int, items: int, rng: np.random.Generator) -> np.ndarray:
    return rng.random((students, items)) < 0.1


def booklets(students: int, items: int, rng: np.random.Generator) -> np.ndarray:
    """Two clusters of twelve items a student: the next cluster, or one a third of the way round."""
    clusters = items // 12
    first = rng.integers(clusters, size=(students, 1))
    second = (first + rng.choice([1, clusters // 3], (students, 1))) % clusters
    return (np.arange(items) // 12 == first) | (np.arange(items) // 12 == second)


def simulated(students: int, items: int, countries: int, design: Design = booklets, seed: int = 5) -> Simulated:
    """2PL answers with a little DIF, from schools of 20."""
    rng = np.random.default_rng(seed)
    slope, difficulty, size = rng.lognormal(0.1, 0.3, items), rng.normal(0, 1, items), students // countries
    frames = []
    for country in range(countries):
        school, escs = np.arange(size) // 20, rng.normal(size=size)
        ability = rng.normal(0, 0.4) + 0.3 * escs + rng.normal(0, 0.4, size)[school] + rng.normal(0, 0.8, size)
        right = rng.random((size, items)) < expit(np.outer(ability, slope) - difficulty - rng.normal(0, 0.15, items))
        absent = ~design(size, items, rng)
        answers = {
            f"Q{item}": pd.arrays.IntegerArray(right[:, item].astype(np.int8), absent[:, item]) for item in range(items)
        }
        frames.append(pd.DataFrame({"country": f"C{country}", "school": school, "escs": escs} | answers))
    names = pd.DataFrame({"item": list(answers)})
    keys = {"country": "country", "school": "school"}
    return Simulated(pd.concat(frames, ignore_index=True), names, None, pd.DataFrame(), {"data": keys})


def ninety_countries() -> Simulated:
    first, second = (bi.simulate_pisa2018(seed, 350_000) for seed in (6, 7))
    others = second.responses.assign(country=second.responses["country"] + "2")
    return replace(first, responses=pd.concat([first.responses, others], ignore_index=True))


def pisa2022() -> bi.Assessment:
    keys = {"items": "?R[0-9]*", "country": "CNT", "weight": "W_FSTUWT", "adaptive": True}
    return bi.Assessment.from_file(DATA / "pisa2022-reading" / "responses.parquet", **keys)


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


def timss() -> bi.Assessment:
    files = sorted((DATA / "timss2023-official").glob("*.rdata"))
    return bi.load_study(bi.import_files(files, _scratch().name, domains="mathematics", progress=False).path).data


SIMULATED: dict[str, Callable[[], Simulated]] = {
    "small": partial(simulated, 500, 10, 2, complete),
    "sparse": partial(simulated, 20_000, 300, 8, tenth_at_random),
    "long": partial(simulated, 6_000, 600, 4, complete),
    "90-countries": ninety_countries,
    "10-twins": partial(bi.simulate_pisa2018, 8, 10 * STUDENTS),
}
REAL: dict[str, Callable[[], bi.Assessment]] = {
    "pisa2006": lambda: bi.load_study(DATA / "pisa2006-reading").data,
    "pisa2009": lambda: bi.load_study(DATA / "pisa2009-reading").data,
    "pisa2022": pisa2022,
    "timss2023": timss,
}
SHAPES = [*(REAL if DATA.is_dir() else ()), *SIMULATED]


def shape(name: str) -> bi.Assessment:
    return REAL[name]() if name in REAL else SIMULATED[name]().assessment()


def plain(data: bi.Assessment, *, one_group: bool = False, students: int | None = None) -> bi.Assessment:
    """The scored answers without weights, which not every peer takes; of all students, or a random sample."""
    responses = score_responses(data, bi.Spec().choices)
    columns = {
        f"Q{item}": pd.arrays.IntegerArray(scores.copy(), scores < 0) for item, scores in enumerate(responses.scores.T)
    }
    frame = pd.DataFrame(columns | {"country": 0 if one_group else responses.country})
    return bi.Assessment.from_frame(
        frame.sample(students, random_state=0) if students else frame, items="Q*", country="country"
    )


def described(name: str, data: bi.Assessment) -> dict[str, str]:
    sizes = data.dataset.sizes
    return {
        "Shape": f"`{name}`{' (simulated)' * (name in SIMULATED)}",
        "Students x items": f"{sizes['student']:,} x {sizes['item']}",
    }


def written(name: str, folder: Path) -> Path:
    """A study file of the shape, with the reference specification alone."""
    if name in SIMULATED:
        twin = SIMULATED[name]()
        return replace(twin, tables={"data": twin.tables["data"]}).write(folder)
    folder.mkdir()
    (folder / "reference.toml").write_text(tomli_w.dumps({"data": bi.Study(REAL[name]()).as_tables()["data"]}))
    return folder / "reference.toml"
