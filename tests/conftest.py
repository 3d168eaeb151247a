import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from scipy.special import expit

import bayesirt as bi
from benchmarks.common import DATA

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def real_study(name):
    if not (DATA / name).is_dir():
        pytest.skip(f"the real data set {name} is not here")
    return bi.load_study(DATA / name)


@pytest.fixture(scope="session")
def pisa2006():
    return real_study("pisa2006-reading")


@pytest.fixture(scope="session")
def pisa2009():
    return real_study("pisa2009-reading")


@pytest.fixture(scope="session")
def turkey():
    return real_study("pisa-turkey-trend")


@pytest.fixture(scope="session")
def twin():
    return bi.simulate_pisa2018(seed=3, students=4000, countries=4)


@pytest.fixture(scope="session")
def data(twin):
    return twin.assessment()


def small_frame(seed=0, countries=("AUT", "NA", "Türkiye"), students=240, items=8):
    """Simulated 2PL answers, all given, in schools of 12."""
    rng = np.random.default_rng(seed)
    country = np.repeat(np.arange(len(countries)), students)
    escs = rng.normal(size=len(country)).round(2)
    ability = 0.4 * country + 0.4 * escs + rng.normal(size=len(country))
    right = rng.random((len(country), items)) < expit(
        np.outer(ability, np.linspace(0.9, 1.6, items)) - np.linspace(-1, 1.5, items)
    )
    frame = pd.DataFrame(right.astype(int), columns=[f"Q{item + 1}" for item in range(items)])
    return frame.assign(
        cnt=np.array(countries)[country],
        school=np.arange(len(country)) % students // 12,
        wgt=rng.uniform(0.5, 2, len(country)).round(2),
        escs=escs,
        female=rng.integers(2, size=len(country)),
    )


KEYS = {"country": "cnt", "items": "Q*", "weight": "wgt", "school": "school"}


def read(frame, **keys):
    return bi.Assessment.from_frame(frame, **KEYS | keys)


def ml(data, spec=None, **options):
    return bi.fit(data, spec or bi.Spec(dif="none"), "ml", **options)
