"""Simulated two-stage samples: students in schools, with weights and Fay replicates."""

import numpy as np
import pandas as pd

REPLICATES = 80
ESCS_CORRELATION = 0.4
DESIGN_KEYS = {
    "country": "country",
    "school": "school",
    "student": "student",
    "weight": "weight",
    "replicate_weights": "weight_r*",
    "replicate_method": "fay:0.5",
}


def _hadamard() -> np.ndarray:
    """A Hadamard matrix of order 80, by Paley's construction from the quadratic residues modulo 79."""
    prime = REPLICATES - 1
    residues = np.arange(prime) ** 2 % prime
    character = np.where(np.isin(np.arange(prime), residues), 1, -1)
    matrix = np.ones((REPLICATES, REPLICATES))
    matrix[1:, 0] = -1
    matrix[1:, 1:] = character[np.subtract.outer(np.arange(prime), np.arange(prime)) % prime]
    return matrix


def sample_students(
    country: str,
    students: int,
    schools: int,
    rng: np.random.Generator,
    *,
    between: float = 1 / 3,
    weight_cv: float = 0.2,
) -> pd.DataFrame:
    """One country's sample. `ability` is standard normal in the population, with the share `between` between schools.

    `escs` goes with ability, within schools and between them. Most of the weights' variation lies between schools.
    """
    schools = max(schools - schools % 2, 2)
    school = np.sort(np.arange(students) % schools)
    by_school = rng.standard_normal((3, schools))[:, school]
    by_student = rng.standard_normal((3, students))
    ability, background = np.sqrt(between) * by_school[:2] + np.sqrt(1 - between) * by_student[:2]
    # A lognormal with the coefficient of variation c has the log variance log(1 + c^2).
    log_weight_sd = np.sqrt(np.log1p(weight_cv**2))
    weight = np.exp(log_weight_sd * (0.95 * by_school[2] + 0.31 * by_student[2]))
    # Fay's method with the factor 0.5: a replicate multiplies one school of each pair by 1.5, and the other by 0.5.
    hadamard = _hadamard()[:, rng.permutation(REPLICATES)]
    pair = school // 2 % REPLICATES
    side = 1 - 2 * (school % 2)
    signs = hadamard[:, pair] * side
    frame = pd.DataFrame(
        {
            "country": country,
            "school": school + 1,
            "student": np.arange(1, students + 1),
            "female": rng.integers(2, size=students),
            "escs": np.round(ESCS_CORRELATION * ability + np.sqrt(1 - ESCS_CORRELATION**2) * background, 3),
            "ability": ability,
            "weight": np.round(weight, 4),
        }
    )
    replicates = (frame["weight"].to_numpy() * (1 + signs / 2)).T.astype(np.float32)
    return frame.join(pd.DataFrame(replicates, columns=[f"weight_r{number + 1}" for number in range(REPLICATES)]))
