"""Whether some maximum likelihood fits may be reported."""

from collections.abc import Mapping

import numpy as np

from bayesirt.errors import listing
from bayesirt.inference.estimate import Outcome
from bayesirt.inference.ml.optimise import Maximum

# A standard error this large, in population SDs, means a ridge in the likelihood and not an estimate.
UNDETERMINED = 5.0
# A residual SD this many times smaller than another has collapsed, and takes the standard errors with it.
MOST_SD_RATIO = 10


def outcome_of(fits: Mapping[str, Maximum], items: np.ndarray) -> Outcome:
    """What went wrong, or ran to a bound, in some named fits."""
    stalled, undetermined, bounded = [], [], []
    for name, fit in fits.items():
        on_bound = fit.likelihood.view(fit.laid_out(fit.on_bound))
        if not fit.converged:
            stalled.append(name)
        is_on_ridge = fit.standard_errors.coefficients.max() > UNDETERMINED
        is_collapsed = np.ptp(fit.at.log_sd) > np.log(MOST_SD_RATIO)
        if on_bound.for_mean[0] or on_bound.for_sd.any() or is_on_ridge or is_collapsed:
            undetermined.append(name)
        if on_bound.for_mean[1:].any():
            bounded.append(f"a category's effect in {name}")
        bounded += [f"{item} in {name}" for item in items[on_bound.items.any(axis=1)]]
    faults = []
    if stalled:
        faults.append(f"The optimiser did not converge for {listing(stalled)}.")
    if undetermined:
        faults.append(f"The answers do not determine the mean, SD or a coefficient of {listing(undetermined)}.")
    notes = (f"Parameters ran to their bounds for {listing(bounded)}.",) if bounded else ()
    return Outcome({"on_bound": len(bounded)}, tuple(faults), notes)
