"""Random numbers that a fit's levels alone decide, so that no result depends on the order of work."""

import zlib

import numpy as np

from bayesirt.spec.specification import Spec, Target, in_one_line


def generator(seed: int, spec: Spec, purpose: str, target: Target = Target.FIGURES) -> np.random.Generator:
    label = in_one_line(spec.model_levels(target).items())
    return np.random.default_rng([seed, zlib.crc32(f"{label} {purpose}".encode())])
