"""Comparing models by how well they would predict the answers of other schools.

The criterion is the design-based AIC of Lumley and Scott (2015) on the scale of a log density: the weighted log
likelihood less tr(H^-1 J). Leaving out one student at a time would reward whatever tells the sampled schools apart.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, softmax

from bayesirt.errors import InputError

DRAWS = 4000


def predictive_weights(trees: Mapping[str, xr.DataTree]) -> pd.DataFrame:
    """Rank Bayesian fits to the same answers by their expected log predictive density under the survey design.

    Parameters
    ----------
    trees
        Fits from `fit` by `nuts`, `advi` or `laplace`, by name.

    Returns
    -------
    pandas.DataFrame
        `p` is the penalty. `se`, `dse` and `p_worse` follow the design. `weight` is the Akaike weight, averaged over the
        sampling distribution of the differences (pseudo-BMA+).

    Raises
    ------
    InputError
        If the fits are not to the same answers.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment()
    >>> trees = {model: bi.fit(data, bi.Spec(model=model, dif="none"), "advi") for model in ("1PL", "2PL")}
    >>> list(bi.predictive_weights(trees).index)
    ['2PL', '1PL']
    """
    if not trees or not all("predictive_density" in tree.children for tree in trees.values()):
        raise InputError("Predictive weights need posteriors from bayesirt.fit, by nuts, advi or laplace.")
    groups = [tree["predictive_density"] for tree in trees.values()]
    if len({group.attrs["answers"] for group in groups}) > 1:
        raise InputError(
            "Predictive weights compare only fits to the same answers: the data, their survey design, and 'missing', "
            "'items', 'positions' and 'weighting' must agree."
        )
    elpd, penalty, deviations = (np.array([group[name] for group in groups]) for name in ("elpd", "p", "deviations"))
    best = elpd.argmax()
    gaps = deviations - deviations[best]
    dse = np.linalg.norm(gaps, axis=1)
    drawn = np.random.default_rng(0).multivariate_normal(elpd - elpd[best], gaps @ gaps.T, DRAWS, method="eigh")
    table = pd.DataFrame(
        {
            "elpd_diff": elpd - elpd[best],
            "dse": dse,
            "p_worse": ndtr((elpd[best] - elpd) / np.where(dse > 0, dse, np.nan)),
            "p": penalty,
            "elpd": elpd,
            "se": np.linalg.norm(deviations, axis=1),
            "weight": softmax(drawn, axis=1).mean(axis=0),
        },
        list(trees),
    ).sort_values("elpd", ascending=False, kind="stable")
    table.insert(0, "rank", np.arange(len(table)))
    return table
