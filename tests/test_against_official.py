"""SEs on the matched scale against those of the official plausible values. The data are the OECD's and the IEA's."""

import numpy as np
import pytest

import bayesirt as bi
from analyses import against_official
from benchmarks.common import DATA


def present(name):
    data_set = against_official.DATA_SETS[name]
    if not (DATA / data_set.folder).is_dir():
        pytest.skip(f"the real data set {data_set.folder} is not here")
    return data_set


@pytest.mark.parametrize(
    ("name", "count"),
    [("albania", 2), ("armenia", 2), ("australia", 2), ("together", 6), ("new-zealand", 2), ("turkey", 6)],
)
def test_a_matched_means_se_is_like_the_official_one(name, count, tmp_path):
    data_set = present(name)
    study, students = against_official.load(data_set, DATA, tmp_path)
    table = against_official.compare_cycles(data_set, study, students, ["ml"])
    means = table[(table["figure"] == "mean") & table["country"].isin(study.data.countries)]
    assert len(means) == count
    np.testing.assert_allclose(means["se"], means["official_se"], rtol=0.15)


@pytest.mark.parametrize("name", ["albania", "armenia"])
def test_the_mode_is_found_where_guessing_leaves_the_likelihood_not_concave(name, tmp_path):
    study, _ = against_official.load(present(name), DATA, tmp_path)
    data, reference, scale = study.data.select("science"), study.multiverse.reference, {"match": "?SSSCI0?"}
    assert reference.model == "by-item"
    bayesian, ml = (bi.groups(bi.fit(data, reference, method, scale=scale)) for method in ("laplace", "ml"))
    np.testing.assert_allclose(bayesian["estimate"], ml["estimate"], atol=ml["se"].min())
    np.testing.assert_allclose(bayesian["se"], ml["se"], rtol=0.2)


@pytest.mark.parametrize(
    ("name", "country", "pattern", "mean", "se"),
    [("albania", "ALB", "ASMMAT0?", 511.58, 4.922), ("uruguay", "URY", "PV*READ", 412.52, 3.434)],
)
def test_the_official_side_gives_the_known_figures_under_both_designs(name, country, pattern, mean, se, tmp_path):
    _, students = against_official.load(present(name), DATA, tmp_path)
    found = against_official.official_figures(students, pattern)[country, "mean"]
    assert found.estimate == pytest.approx(mean, abs=0.006)
    assert found.se == pytest.approx(se, abs=0.0006)


def test_the_script_names_a_refused_file_and_goes_on(tmp_path, capsys):
    (tmp_path / "timss2023-official").mkdir()
    against_official.main([str(tmp_path), "--data-set", "albania", "--data-set", "uruguay"])
    printed = capsys.readouterr().out
    assert "The importer refuses asaalbm8.rdata" in printed
    assert "The data folder has no pisa2006-uruguay-official" in printed
