"""ML calibration against every peer."""

from pathlib import Path

import numpy as np

import bayesirt as bi
from bayesirt.inference.fitter import Fitter
from bayesirt.inference.ml.optimise import Maximum
from bayesirt.inference.ml.two_step import calibrate_items
from bayesirt.likelihood.threads import using_threads
from bayesirt.model.responses import score_responses
from benchmarks.common import Rows, peer, rounded, timed
from benchmarks.shapes import SHAPES, described, plain, shape

PEERS = {
    "PyPI mirt": ("calibrate.py", "mirt"),
    "R mirt": ("calibrate.R", "mirt"),
    "TAM": ("calibrate.R", "TAM"),
    "sirt": ("calibrate.R", "sirt"),
}
# A peer is stopped once it is slower than the fastest so far, but never before this many seconds.
PATIENCE = 6.0
# A difference in slope or difficulty that needs explaining.
MOST_GAP = 0.05


def _ours(data: bi.Assessment) -> Maximum:
    fitter = Fitter(data, bi.Options())
    problem = fitter.problem(bi.Spec(dif="none", calibration="pooled").choices)
    return calibrate_items(problem, fitter.calibration_sample(problem), with_deviations=False).fit


def _gap(fit: Maximum, theirs: list[float]) -> float:
    """The largest difference in slope or difficulty. Where it is large, the likelihood on a fine grid must favour ours."""
    parameters = fit.at.parameters.copy()
    fit.likelihood.view(parameters).items[:, :2] = np.reshape(theirs, (2, -1)).T
    gap, fine = np.abs(parameters - fit.at.parameters).max(), fit.likelihood.on(np.linspace(-7, 7, 256))
    assert gap < MOST_GAP or fine.evaluate(fit.at.parameters).value > fine.evaluate(parameters).value, (
        "A peer fits better."
    )
    return gap


def calibration(folder: Path) -> Rows:
    """Seconds for one population's 2PL or GPCM, one core."""
    for name in SHAPES:
        # The peers get the rows in the order of countries and schools, as files have them.
        scores = score_responses(original := shape(name), bi.Spec().choices).scores
        data = plain(original, one_group=True)
        scores.T.tofile(folder / "scores")
        with using_threads(1):
            ours, fit = timed(lambda data=data: _ours(data), 1 if scores.size > 3e7 else 5)
        assert fit.converged
        row, finished = described(name, data) | {"Ours": rounded(ours)}, []
        for label, (script, package) in PEERS.items():
            # `10-twins` has the design of `90-countries`, so only the peer that wins there is run on it.
            if (package == "sirt" and scores.max() > 1) or (name == "10-twins" and finished):
                row[label] = ""
                continue
            limit = max(min(finished)[0], PATIENCE) if finished else None
            result = peer(script, package, folder / "scores", len(scores), limit=limit)
            finished += [result] if result else []
            row[label] = rounded(result[0]) if result else f"over {rounded(limit)}"
        gaps = [_gap(fit, result[1:]) for result in sorted(finished)]  # every peer that finished is checked
        yield row | {"Ratio": f"{rounded(min(finished)[0] / ours)}x", "Gap": f"{gaps[0]:.3f}"}
