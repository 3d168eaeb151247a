import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesirt as bi
from tests.conftest import read, small_frame

STUDY = '[data]\npath = "a.csv"\ncountry = "cnt"\nitems = "Q*"\n'


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    small_frame(students=24).to_csv(folder / "a.csv", index=False)

    def load(text):
        (folder / "study.toml").write_text(text, encoding="utf-8")
        return bi.load_study(folder / "study.toml")

    return load


def test_a_spec_is_hashable_and_takes_reference_levels():
    assert {bi.Spec(), bi.Spec(model="2pl", dif="rmsd:.080")} == {
        bi.Spec(model="2PL", dif="rmsd:0.08", missing="omitted-wrong")
    }
    assert bi.Spec(positions=1).positions == "1"


def test_the_papers_multiverse(twin, tmp_path):
    multiverse = bi.load_study(twin.write(tmp_path)).multiverse
    assert len(multiverse) == len(set(multiverse)) == 162
    assert multiverse.reference == bi.Spec(calibration="pooled")


def test_keys_override_a_named_multiverse(load):
    assert load(STUDY + '[multiverse]\nuse = "linking"\nmodel = "1PL"').multiverse.levels["model"] == ("1PL",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[multiverse]\nmodle = ["2PL"]', "Did you mean 'model'"),
        ('[multiverse]\nmissing = ["ignore"]', "Did you mean 'ignored'"),
        ('[multiverse]\ndif = ["rmsd:8"]', "cutoff above 0 and at most 1"),
        ('[multiverse]\nmodel = ["2PL", "2PL"]', "twice"),
        ('[multiverse]\nuse = "robitzsch"', "Did you mean 'robitzsch-2022'"),
        ('[multiverse]\npositions = ["all", "1"]', "booklet_table"),
        ('[multiverse]\nmissing = ["ignored", "all-wrong"]', "needs 'omitted'"),
        ('[multiverse]\ncovariates = ["esc"]', "Did you mean 'escs'"),
        ('adaptive = true\n[multiverse]\nitems = ["half"]', "adaptive"),
        ("[multiverse]\nweights = {model = {2PL = 0}}", "weight 0"),
        ("[scales]", "Did you mean 'scale'"),
        ("[scale]\nsd = -1", "greater than 0"),
        ("[scale]\nmaen = 1", "Did you mean 'mean'"),
        ("weight = ", "not valid TOML"),
    ],
)
def test_faults_in_a_study_file_are_named(load, text, message):
    with pytest.raises(bi.InputError, match=message):
        load(STUDY + text)


KEYS = {
    "data": ["weight", "omitted", "exclude", "groups", "adaptive", "item_table", "school", "partial_credit"],
    "multiverse": ["use", "model", "dif", "weights", "covariates", "fixed_items", "calibration_sample"],
    "scale": ["mean", "over", "match"],
    "priors": ["slope_sd"],
    "report": ["focus"],
}


@settings(max_examples=150)
@given(
    st.sampled_from([(table, key) for table, keys in KEYS.items() for key in keys]),
    st.sampled_from(
        ["1", "-1.5", "nan", "true", '""', '"cnt"', "[]", "[1]", "[[1]]", "{}", "{a = 1}", "[{a = []}]", "2020-01-01"]
    ),
)
def test_any_value_loads_or_is_refused_as_bad_input(load, place, value):
    table, key = place
    with contextlib.suppress(bi.InputError):
        assert len(load(STUDY + ("" if table == "data" else f"[{table}]\n") + f"{key} = {value}").multiverse) == 1


def test_one_country_is_refused_unless_something_can_be_said():
    with pytest.raises(bi.InputError, match="one country"):
        bi.run(bi.Study(read(small_frame(countries=["A"]))), ["ml"])
