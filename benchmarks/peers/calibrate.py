"""PyPI's mirt, with the arguments and output of calibrate.R."""

import sys
import time
from functools import partial

import mirt
import numpy as np

scores = np.ascontiguousarray(np.fromfile(sys.argv[2], np.int8).reshape(-1, int(sys.argv[3])).T, int)
top = scores.max(axis=0)
fit_mirt = partial(mirt.fit_mirt, model="GPCM" if top.max() > 1 else "2PL", compute_standard_errors=False)
fit_mirt(np.random.default_rng(0).integers(2, size=(50, 4)))  # loads its modules
print("ready", flush=True)
start = time.perf_counter()
fit = fit_mirt(scores).model.parameters
seconds = time.perf_counter() - start
location = (
    [row[:own].mean() for row, own in zip(fit["steps"], top, strict=True)] if "steps" in fit else fit["difficulty"]
)
print(seconds, *fit["discrimination"], *fit["discrimination"] * location)
