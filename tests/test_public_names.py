"""Every public name has a numpydoc docstring whose example runs, and a signature that names its keywords."""

import doctest
import inspect

import pytest

import bayesirt as bi
from bayesirt.spec.curves import CURVES

METHODS = ["from_frame", "from_file", "from_cycles", "select", "with_responses", "with_weights"]
PUBLIC = {name: getattr(bi, name) for name in bi.__all__} | {name: getattr(bi.Assessment, name) for name in METHODS}
# Users get these from functions, and never make them.
RETURNED = ("Assessment", "Results", "TrendResults", "FitError", "InputError", "RunError")


@pytest.mark.parametrize("name", PUBLIC)
def test_its_example_runs(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    docstring, curves = inspect.getdoc(PUBLIC[name]), dict(CURVES)
    assert "Examples\n--------" in docstring
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0))
    for registered in CURVES.keys() - curves.keys():
        del CURVES[registered]
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("name", [name for name in PUBLIC if name not in RETURNED])
def test_its_signature_names_every_keyword_and_its_docstring_every_parameter(name):
    parameters, docstring = inspect.signature(PUBLIC[name]).parameters, inspect.getdoc(PUBLIC[name])
    assert not [parameter for parameter in parameters.values() if parameter.kind == parameter.VAR_KEYWORD]
    assert "Parameters\n----------" in docstring
    # These say whose keywords they take.
    docstring += "".join(
        inspect.getdoc(PUBLIC[other]) for other in ("Options", "from_frame") if f"`{other}`" in docstring
    )
    assert [parameter for parameter in parameters if parameter not in f"self {docstring}"] == []


def test_misspelt_keywords_are_refused(data):
    results = bi.run(bi.Study(data, bi.Multiverse(dif="none")), ["ml"])
    for call in (
        lambda: bi.Spec(modle="1PL"),
        lambda: bi.Options(covariate=["escs"]),
        lambda: bi.fit(data, covariate=["escs"]),
        lambda: bi.TrendSettings(covariate=["escs"]),
        lambda: bi.Assessment.from_frame(data.background, item="Q*"),
    ):
        with pytest.raises(bi.InputError, match="Did you mean"):
            call()
    for call in (
        lambda: results.percentiles(domian="reading"),
        lambda: results.shares_above([420], cylce=2009),
        lambda: bi.plot_league(results, parameters="sd"),
    ):
        with pytest.raises(TypeError, match="unexpected keyword"):
            call()
