"""A user's factors. All data are simulated."""

import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayesirt as bi
from bayesirt.cli import main
from bayesirt.report.methods import methods_paragraph
from tests.conftest import KEYS, read, small_frame
from tests.test_runs import assert_same_tables, stored

NO_DIF = bi.Spec(dif="none")
FIGURES = ["estimate", "se", "lower", "upper"]
STUDY = """[data]
path = "a.csv"
country = "cnt"
items = "Q*"
school = "school"
weight = "wgt"
[multiverse]
model = ["2PL", "1PL"]
dif = "none"
"""


def with_credit(**sizes):
    """With an item scored 0 to 2, and a response time for Q1."""
    frame = small_frame(**sizes)
    seconds = np.random.default_rng(1).uniform(0, 20, len(frame))
    return frame.assign(Q7=frame["Q7"] + frame.pop("Q8"), seconds=seconds)


def drop_rapid(data):
    responses = data.responses
    responses["Q1"] = responses["Q1"].mask(data.column("seconds") < 5)
    return data.with_responses(responses)


def run(data, methods=("ml",), out=None, options=None, **multiverse):
    study = bi.Study(data, bi.Multiverse(dif="none", **multiverse), options or bi.Options())
    return bi.run(study, methods, out, workers=1)


@pytest.fixture(scope="module")
def frame():
    return with_credit()


@pytest.fixture(scope="module")
def small(frame):
    return read(frame)


@pytest.mark.parametrize("method", ["ml", "laplace", "advi", "nuts"])
def test_each_level_gives_the_estimates_of_a_separate_run(frame, small, method):
    prior = {"location_sd": {"centre": 0.05}}
    separately = {
        "nothing": ({}, small, {}),
        "top-only": ({"partial_credit": "top-only"}, read(frame, partial_credit="top-only"), {}),
        "girls": ({"where": {"female": 1}}, read(frame[frame["female"] == 1]), {}),
        "some schools": ({"where": {"school": {"max": 12}}}, read(frame[frame["school"] <= 12]), {}),
        "no Q2": ({"exclude": ["Q2"]}, read(frame.drop(columns="Q2")), {}),
        "escs": ({"covariates": ["escs"]}, small, {"covariates": ["escs"]}),
        "tight": (prior, small, {"priors": prior}),
        "not rapid": (drop_rapid, read(frame.assign(Q1=frame["Q1"].mask(frame["seconds"] < 5))), {}),
    }
    results = run(small, [method], factors={"choice": {name: level for name, (level, _, _) in separately.items()}})
    assert results.failures().empty
    for name, (_, data, options) in separately.items():
        expected = bi.run(bi.Study(data, bi.Multiverse(dif="none"), bi.Options(**options)), [method], workers=1)
        rows = results.estimates().query("choice == @name")
        np.testing.assert_allclose(rows[FIGURES], expected.estimates()[FIGURES], rtol=1e-9, err_msg=name)
        tree = results.fit(bi.Spec(dif="none", factors={"choice": name}))
        np.testing.assert_array_equal(tree["summary"]["country_mean"][0], rows["estimate"][:3])
    assert results.estimates().groupby("choice")["estimate"].first().nunique() >= 7


def test_levels_of_several_factors_combine_with_flags_and_replicates(twin):
    factors = {
        "students": {"all": {}, "girls": {"where": {"female": 1}}},
        "rich": {"all": {}, "yes": {"where": {"escs": {"min": -1}}}},
    }
    multiverse = bi.Multiverse(model=["2PL", "1PL"], factors=factors)
    results = bi.run(bi.Study(twin.assessment(), multiverse), ["ml"], workers=1)
    both = twin.assessment(where={"female": 1, "escs": {"min": -1}})
    assert len(both.background) == len(twin.responses.query("female == 1 and escs >= -1"))
    expected = bi.run(bi.Study(both, bi.Multiverse(model=["2PL", "1PL"])), ["ml"], workers=1).estimates()
    rows = results.estimates().query("students == 'girls' and rich == 'yes'")
    np.testing.assert_array_equal(rows[FIGURES], expected[FIGURES])
    # The factor keeps its name, and the number of students makes way.
    assert results.diagnostics()["students_of_fit"].iloc[-1] <= len(both.background)
    assert list(results.diagnostics()["students"].unique()) == ["all", "girls"]
    assert {"students", "rich", "model:students"} <= set(results.variance_components()["component"])
    last = list(multiverse)[-1]
    np.testing.assert_array_equal(
        bi.fit(twin.assessment(), last, "ml")["summary"]["country_mean"][0], rows["estimate"][4:8]
    )


@pytest.mark.parametrize("design", [{}, {"school": False}])
def test_levels_share_their_replicates_so_that_chance_is_removed(design):
    """Half of the students, at random, differ from all by chance alone; and all but one student hardly differ."""
    ratios = []
    for seed in range(12):
        frame = small_frame(seed, countries=list("ABCDEF"), students=480).sample(frac=1, random_state=seed)
        half = frame["school"] % 2 if not design else np.arange(len(frame)) % 2
        frame = frame.assign(half=half, number=np.arange(len(frame)))
        data = read(frame, **design)
        halves = run(data, factors={"sample": {"all": {}, "half": {"where": {"half": 1}}}})
        summary = halves.summary().query("parameter == 'mean'")
        rows = halves.variance_components().query("parameter == 'mean' and component == 'sample' and country != 'all'")
        np.testing.assert_allclose(rows[["srvc", "srvc_net"]], summary[["model_error", "model_error_net"]], atol=1e-3)
        # The half differs from the whole by as much as the whole's SE, and the two lie half of that from their mean.
        is_net_of_all = summary["model_error_net"] > 0
        chance = (summary["model_error"] ** 2 - summary["model_error_net"] ** 2)[is_net_of_all]
        ratios += list(np.sqrt(chance) / summary["reference_se"][is_net_of_all])
    assert np.mean(ratios) == pytest.approx(0.5, abs=0.07)
    nearly_all = run(data, factors={"sample": {"all": {}, "but one": {"where": {"number": {"min": 1}}}}}).summary()
    np.testing.assert_allclose(nearly_all["composite_se"], nearly_all["reference_se"], rtol=0.02)


def test_a_study_file_with_factors_runs_and_its_record_runs_alike(frame, tmp_path, capsys):
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.assign(Q1=frame["Q2"] * frame["Q1"]).to_csv(tmp_path / "b.csv", index=False)
    (tmp_path / "s.toml").write_text(
        STUDY
        + """skip = [{ model = "1PL", credit = "top-only" }]
weights = { credit = { top-only = 0.5 } }
[multiverse.factors.credit]
keep = {}
top-only = { partial_credit = "top-only" }
[multiverse.factors."scoring file"]
first = { where = { female = [0, 1] } }
"</script>=b" = { path = "b.csv", priors = { slope_sd = { centre = 0.2 } } }
"""
    )
    assert main(["check", str(tmp_path / "s.toml")]) == 0
    assert "Multiverse of 6 specification(s), with 2 skipped" in capsys.readouterr().out
    assert (
        main(
            [
                "run",
                str(tmp_path / "s.toml"),
                "--method",
                "ml",
                "--out",
                str(tmp_path / "out"),
                "--plausible-values",
                "2",
            ]
        )
        == 0
    )
    results = bi.open_results(tmp_path / "out")
    estimates = results.estimates().query("country == 'AUT' and parameter == 'mean'")
    assert len(estimates) == estimates["estimate"].nunique() == 6
    weights = np.where(estimates["credit"] == "keep", 1, 0.5)
    assert results.summary()["composite"][0] == pytest.approx(np.average(estimates["estimate"], weights=weights))
    assert "credit: keep, top-only" in methods_paragraph(results) and "set aside 2" in methods_paragraph(results)
    drawing = io.StringIO()
    bi.plot_specification_curve(results).save(drawing, format="svg")
    assert "scoring file" in drawing.getvalue() and "top-only" in drawing.getvalue()
    assert_same_tables(bi.run(tmp_path / "out" / "study.toml", ["ml"]), results)


def test_a_study_file_runs_no_code(small, frame, tmp_path):
    run(small, out=tmp_path / "out", factors={"rapid": {"keep": {}, "drop": drop_rapid}})
    assert 'function = "drop_rapid"' in (tmp_path / "out" / "study.toml").read_text()
    frame.to_csv(tmp_path / "a.csv", index=False)
    for level, message in (('{ function = "os.getcwd" }', "runs no code"), ('"os.getcwd"', "must be a table")):
        (tmp_path / "s.toml").write_text(f"{STUDY}[multiverse.factors.rapid]\nkeep = {{}}\ndrop = {level}")
        with pytest.raises(bi.InputError, match=f"'drop' of 'rapid'.*{message}"):
            bi.load_study(tmp_path / "s.toml")


@pytest.mark.parametrize(
    ("level", "message"),
    [
        ({"partial_credits": "top-only"}, "Did you mean 'partial_credit'"),
        ({"partial_credit": "top"}, "partial_credit"),
        ({"priors": {"slope_sdd": {"spread": 1}}}, "Did you mean 'slope_sd'"),
        ({"covariates": ["esc"]}, "Did you mean 'escs'"),
        ({"where": {"femal": 1}}, "Did you mean 'female'"),
        ({"where": {"female": 2}}, "Unknown value of 'female'"),
        ({"where": {"cnt": ["AUT", "Türkiye"]}}, "no answers for NA"),
        ({"countries": ["AUT", "NA"]}, "no answers for Türkiye"),
        ({"school": False}, "changes the survey design"),
        ({"school": "female"}, "changes the survey design"),
        ({"where": {"female": {}}}, "is empty"),
        ({"cycles": {"a": {}}}, "'cycles' only where the study does"),
        ({"path": 3}, "must name a file"),
        (lambda data: data.select(countries=["AUT", "NA"]), "no answers for Türkiye"),
        (lambda data: None, "must return an Assessment"),
        (lambda data: data.background, "returned DataFrame"),
        (
            lambda data: data.with_responses(data.responses.mask(data.column("cnt") == "AUT", 0, axis=0)),
            "AUT carry no scale",
        ),
    ],
)
def test_a_bad_level_is_refused_by_name_before_any_fit(small, tmp_path, level, message):
    with pytest.raises(bi.InputError, match=f"(?s)faulty.*{message}"):
        run(small, out=tmp_path / "out", factors={"choice": {"fine": {}, "faulty": level}})
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"factors": {"model": {"a": {}}}}, "already a factor"),
        ({"factors": {"country": {"a": {}}}}, "column of the results"),
        ({"factors": {"a:b": {"a": {}}}}, "letters, digits"),
        ({"factors": {"x": {"a": {}, "A": {}}}}, "a different one"),
        ({"factors": {"x": ["a", "b"]}}, "table of levels"),
        ({"modle": ["1PL"]}, "Did you mean 'model'"),
        ({"model": ["2PL", "1PL"], "skip": {"model": "3PL"}}, "level of 'model' in this multiverse"),
        ({"model": ["2PL", "1PL"], "skip": {"modle": "1PL"}}, "Did you mean 'model'"),
        ({"model": ["2PL", "1PL"], "skip": {"model": "2PL"}}, "holds the reference"),
        ({"model": ["2PL", "1PL"], "skip": {"model": "1PL"}}, "no specification with model=1PL"),
        ({"model": ["2PL", "1PL", "3PL"], "dif": ["none", "random"], "sample": 3}, "cannot tell these factors apart"),
        ({"sample": 0}, "greater than 0"),
    ],
)
def test_a_bad_multiverse_is_refused(keys, message):
    with pytest.raises(bi.InputError, match=message):
        bi.Multiverse(**keys)


def test_two_factors_cannot_both_set_a_key(small):
    factors = {"a": {"no": {}, "yes": {"covariates": ["escs"]}}, "b": {"no": {}, "yes": {"covariates": ["female"]}}}
    with pytest.raises(bi.InputError, match=r"a=yes, b=yes.*both set 'covariates'"):
        run(small, factors=factors)
    assert len(run(small, factors=factors, skip={"a": "yes", "b": "yes"}).diagnostics()) == 3


def test_a_level_of_keys_does_not_undo_changes_made_by_hand(small):
    factors = {"credit": {"keep": {}, "top-only": {"partial_credit": "top-only"}}}
    reweighted = replace(small, dataset=small.dataset.assign(weight=small.dataset["weight"] ** 2))
    for changed in (drop_rapid(small), reweighted):
        with pytest.raises(bi.InputError, match="changed since they were read"):
            run(changed, factors=factors)
    two = run(small.select(countries=["AUT", "NA"]), factors=factors)
    assert set(two.estimates()["country"]) == {"AUT", "NA"} and two.failures().empty


def test_a_function_sees_a_text_files_numbers_as_numbers(frame, small, tmp_path):
    frame.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    factors = {"x": {"rapid": drop_rapid, "boys": lambda data: data.select(students=data.column("female") != 1)}}
    from_file = run(bi.Assessment.from_file(tmp_path / "a.csv", **KEYS), factors=factors)
    np.testing.assert_allclose(from_file.estimates()[FIGURES], run(small, factors=factors).estimates()[FIGURES])
    assert from_file.diagnostics()["students"].tolist() == [len(frame), (frame["female"] == 0).sum()]


def test_a_function_cannot_change_the_other_levels_data(small):
    def in_place(data):
        data.dataset["responses"].values[::2, 0] = 0
        return data

    before = small.fingerprint()
    results = run(small, factors={"x": {"changed": in_place, "same": {}}})
    assert small.fingerprint() == before
    np.testing.assert_array_equal(results.estimates().query("x == 'same'")[FIGURES], run(small).estimates()[FIGURES])


def test_a_function_that_raises_costs_only_its_fits_and_resumes_once_mended(small, tmp_path):
    def factors(function):
        return {"model": ["2PL", "1PL"], "factors": {"rapid": {"keep": {}, "drop": function}}}

    broken = run(small, out=tmp_path, **factors(lambda data: 1 / 0))
    assert list(broken.failures()["rapid"]) == ["drop"] * 2
    assert broken.failures()["faults"].str.contains("rapid=drop raised ZeroDivisionError").all()
    alone = run(small, model=["2PL", "1PL"])
    pd.testing.assert_frame_equal(broken.summary(), alone.summary())
    components = broken.variance_components().set_index("component")
    np.testing.assert_allclose(
        components["srvc"]["model"], alone.variance_components().query("component == 'model'")["srvc"]
    )
    assert components["srvc"]["rapid"].isna().all() and components["note"]["rapid"].str.contains("not determined").all()
    kept = {name: time for name, time in stored(tmp_path).items() if "rapid" not in name}
    mended = run(small, out=tmp_path, **factors(drop_rapid))
    assert kept.items() < stored(tmp_path).items() and mended.failures().empty
    assert_same_tables(mended, run(small, **factors(drop_rapid)))
    for changed in (lambda data: data.select(items="Q[2-7]"), lambda data: 1 / 0, {"exclude": "Q1"}):
        with pytest.raises(bi.InputError, match="different definition of the level rapid=drop"):
            run(small, out=tmp_path, **factors(changed))
    assert_same_tables(bi.open_results(tmp_path), mended)
    with pytest.raises(bi.InputError, match=r"No specification can be fitted.*ZeroDivisionError"):
        run(small, factors={"x": {"only": lambda data: 1 / 0}})


def test_adding_a_factor_fits_only_what_is_new(small, tmp_path):
    run(small, out=tmp_path)
    first, added = (
        stored(tmp_path),
        {"weighting": ["student", "none"], "factors": {"rapid": {"keep": {}, "drop": drop_rapid}}},
    )
    results = run(small, out=tmp_path, **added)
    assert first.items() < stored(tmp_path).items() and len(stored(tmp_path)) == len(first) + 3
    assert_same_tables(results, run(small, **added))
    assert_same_tables(run(small, out=tmp_path), run(small))


def test_workers_give_the_same_numbers(small):
    multiverse = bi.Multiverse(dif="none", factors={"rapid": {"keep": {}, "drop": lambda data: drop_rapid(data)}})
    study = bi.Study(small, multiverse)
    assert_same_tables(bi.run(study, ["ml"], workers=2), bi.run(study, ["ml"], workers=1))


def test_a_figure_that_only_some_levels_have_is_pooled_over_those(frame):
    levels = {"plain": {}, "escs": {"covariates": ["escs"]}, "girls": {"where": {"female": 1}}}
    results = run(read(frame, groups="female"), factors={"x": levels})
    slopes = results.table("coefficients").query("term == 'escs'")
    alone = bi.fit(read(frame, groups="female"), NO_DIF, "ml", covariates=["escs"])["summary"]["coefficient"]
    assert (slopes["n_specs"] == 1).all() and slopes["reference"].isna().all()
    np.testing.assert_allclose(slopes[["composite", "total_se"]].T, alone.sel(term="escs")[:2], rtol=1e-6)
    groups = results.groups().query("country == 'AUT' and parameter == 'mean'")
    assert groups[["group", "versus", "n_specs"]].to_numpy().tolist() == [["0", "", 2], ["1", "", 3], ["1", "0", 2]]
    assert groups["total_se"].gt(0).all()


def test_on_a_matched_scale_other_students_are_model_error(frame):
    one = frame.query("cnt == 'AUT'").assign(PV1=lambda rows: 450 + 40 * rows["escs"] + 10 * rows["Q1"])
    options = bi.Options(scale={"match": "PV1"})
    summary = run(
        read(one), options=options, factors={"x": {"all": {}, "rich": {"where": {"escs": {"min": 0}}}}}
    ).summary()
    means = [np.average(rows["PV1"], weights=rows["wgt"]) for rows in (one, one.query("escs >= 0"))]
    assert summary["model_error"][0] == pytest.approx(np.std(means))
    assert run(read(one), options=options, model=["2PL", "1PL"]).summary()["model_error"].isna().all()


def test_fits_made_by_hand_pool_as_a_run_does(frame, small):
    trees = [bi.fit(data, NO_DIF, "ml") for data in (small, read(frame[frame["school"] <= 12]))]
    summary = run(small, factors={"x": {"all": {}, "some": {"where": {"school": {"max": 12}}}}}).summary()[:3]
    pooled = bi.pool(trees)["summary"]["country_mean"].sel(statistic=["estimate", "se", "model_error"])
    np.testing.assert_allclose(pooled.T, summary[["composite", "total_se", "model_error"]], rtol=1e-6)
    assert len(bi.differences(bi.pool(trees, [1, 3]))) == 12
    with pytest.raises(bi.InputError, match="differ in their scale"):
        bi.pool([trees[0], bi.fit(small, NO_DIF, "ml", scale={"mean": 0, "sd": 1})])
    for other, message in ((small.select(countries=["AUT", "NA"]), "countries"), (read(frame, school=False), "design")):
        with pytest.raises(bi.InputError, match=message):
            bi.pool([trees[0], bi.fit(other, NO_DIF, "ml")])


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ({"female": 1}, "female == 1"),
        ({"FEMALE": "1.0", "school": [0, 1, 2]}, "female == 1 and school < 3"),
        ({"escs": {"min": -1, "max": 1}}, "-1 <= escs <= 1"),
        ({"language": {"not": "other"}}, "language == 'test'"),
        ({"language": ["Other", ""]}, "language != 'test'"),
    ],
)
def test_where_selects_students(frame, where, query):
    frame = frame.assign(language=np.resize(["test", "other", None], len(frame)))
    assert read(frame, where=where).fingerprint() == read(frame.query(query)).fingerprint()


def test_countries_and_where_reach_every_cycle(frame, tmp_path):
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.query("cnt != 'NA'").to_csv(tmp_path / "b.csv", index=False)
    cycles = {2009: {"path": tmp_path / "a.csv", "partial_credit": "keep"}, 2012: {"path": tmp_path / "b.csv"}}
    keys = {"country": "cnt", "items": "Q*"}
    data = bi.Assessment.from_cycles(cycles, countries=["aut", "NA"], where={"female": 0}, **keys)
    assert data.by_country()[["country", "cycle"]].to_numpy().tolist() == [
        ["AUT", "2009"],
        ["AUT", "2012"],
        ["NA", "2009"],
    ]
    assert set(data.column("female")) == {"0"}
    narrowed = cycles | {2012: cycles[2012] | {"where": {"school": {"max": 9}}}}
    assert set(bi.Assessment.from_cycles(narrowed, where={"female": 0}, **keys).column("female")) == {"0"}
    with pytest.raises(bi.InputError, match="No cycle has answers of AUTT"):
        bi.Assessment.from_cycles(cycles, countries=["AUTT", "Türkiye"], **keys)
    results = run(
        bi.Assessment.from_cycles(cycles, **keys), factors={"x": {"top-only": {"partial_credit": "top-only"}}}
    )
    assert not results.table("item_parameters")["parameter"].str.startswith("step").any()


def test_a_table_in_the_files_order_is_refused_as_a_mask(frame, small):
    with pytest.raises(bi.InputError, match="same order"):
        small.select(students=frame["female"] == 1)


@pytest.mark.parametrize("method", ["ml", "laplace"])
def test_trends_take_factors_and_weights_and_have_components(method, tmp_path):
    twin = bi.simulate_pisa2000_2003(students=4000, countries=2, domains=["science", "reading"])
    keys = {"link": ["joint", "linear"], "hierarchical": False, "plausible_values": 3}
    factors = {"students": {"all": {}, "girls": {"where": {"female": 1}}}, "part": {"whole": {}}}
    settings = bi.TrendSettings(factors=factors, weights={"students": {"girls": 3}}, **keys)
    bi.run_trends(bi.Study(twin.assessment(), trend=settings), [method], tmp_path, workers=1)
    results = bi.open_results(tmp_path)
    girls = bi.run_trends(
        bi.Study(twin.assessment(where={"female": 1}), trend=bi.TrendSettings(**keys)), [method], workers=1
    )
    estimates = results.estimates().query("parameters == 'national'")
    expected = girls.estimates().query("parameters == 'national'")
    np.testing.assert_allclose(estimates.query("students == 'girls'")[FIGURES], expected[FIGURES], rtol=1e-9)
    labels = ["domain", "parameter", "country"]
    by_level = estimates.pivot_table("estimate", labels, "students")
    summary = results.summary().set_index(labels).loc[by_level.index]
    np.testing.assert_allclose(summary["composite"], by_level @ [0.25, 0.75])
    components = results.variance_components().query("component == 'students'").set_index(labels).loc[by_level.index]
    np.testing.assert_allclose(components["srvc"], (by_level["all"] - by_level["girls"]).abs() / 2)
    assert list(results.table("checks").get("agrees", [])) == [True, True] * (method != "ml")
    assert json.dumps("link:students") in (tmp_path / "report.html").read_text("utf-8")


def test_other_replicate_weights_are_refused_and_a_rescaled_weight_is_not(twin):
    replicates = twin.responses.filter(regex=twin.tables["data"]["replicate_weights"].replace("*", ".*"))
    turned = replicates.iloc[:, ::-1].set_axis([f"other{number}" for number in range(replicates.shape[1])], axis=1)
    data = replace(twin, responses=twin.responses.join(turned).assign(senate=twin.responses["weight"] / 7)).assessment()
    with pytest.raises(bi.InputError, match="changes the survey design"):
        run(data, factors={"x": {"same": {}, "other": {"replicate_weights": "other*"}}})
    summary = run(data, factors={"x": {"same": {}, "senate": {"weight": "senate"}}}).summary()
    np.testing.assert_allclose(summary["composite_se"], summary["reference_se"], rtol=1e-3)


def test_coefficients_against_another_baseline_are_not_pooled(frame, tmp_path):
    data = read(frame.assign(ses=pd.qcut(frame["escs"], 3, ["a", "b", "c"]).astype(str)))
    levels = {
        "all": {},
        "not low in AUT": lambda data: data.select(students=~data.background.eval("ses == 'a' and cnt == 'AUT'")),
    }
    run(data, out=tmp_path, options=bi.Options(covariates="ses"), factors={"x": levels})
    results = run(data, out=tmp_path, options=bi.Options(covariates="ses"), factors={"x": levels})
    high = results.table("coefficients").query("term == 'ses=c'")
    assert high["n_specs"].tolist() == [1, 2, 2] and set(high["baseline"]) == {"a"}
    assert high["composite"].iloc[0] == high["reference"].iloc[0]
    assert results.pooled()["summary"]["coefficient"].sel(country="AUT", statistic="estimate").isnull().all()


def test_a_fit_left_by_an_interrupted_overwrite_is_not_reused_for_another_level(small, tmp_path, monkeypatch):
    run(small, out=tmp_path)
    other = read(with_credit(seed=1))
    girls, boys = (
        bi.Multiverse(dif="none", factors={"x": {"a": {}, "b": {"where": {"female": sex}}}}) for sex in (1, 0)
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("bayesirt.runs.runner.tidy_tables", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        bi.run(bi.Study(other, girls), ["ml"], tmp_path, overwrite=True)
    run(other, out=tmp_path)
    with pytest.raises(bi.InputError, match="definition of the level x=b"):
        bi.run(bi.Study(other, boys), ["ml"], tmp_path)


def test_functions_that_change_nothing_change_no_number(frame):
    frame = frame.assign(stream=np.resize(["1.1", "1.10", "1.2"], len(frame)), w_b=frame["wgt"] * (1.5 + frame["Q5"]))
    items = pd.DataFrame({"item": [f"Q{item}" for item in range(1, 8)], "domain": list("aaabbbb")})
    data = read(frame, item_table=items, groups="stream", domain_weights={"b": "w_b"})
    levels = {
        "as is": {},
        "weights": lambda data: data.with_weights(data.dataset["weight"].clip(max=1e9)),
        "answers": lambda data: data.with_responses(data.responses.rename(columns=str.lower).iloc[:, ::-1]),
    }
    results = run(data, factors={"x": levels})
    assert (results.groups()["n_specs"] == 3).all() and results.groups()["model_error"].max() < 1e-6


def test_the_methods_paragraph_says_that_weights_vary(frame):
    results = run(read(frame, weight=None), factors={"x": {"plain": {}, "weighted": {"weight": "wgt"}}})
    assert "with and without student weights" in methods_paragraph(results)


def test_text_is_refused_as_weights_or_as_a_mask(small):
    for call in (lambda: small.with_weights("wgt"), lambda: small.select(students=small.column("cnt"))):
        with pytest.raises(bi.InputError, match="no text"):
            call()
    assert list(small.select(countries="AUT").countries) == ["AUT"]
