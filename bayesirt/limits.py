"""The largest inputs that are taken, all well above real use. docs/limits.md gives the reasons."""

from bayesirt.errors import InputError

LIMITS = {
    "students": 10_000_000,
    "items": 3_000,
    "countries": 500,
    "specifications": 10_000,
    "unpacked bytes": 40 * 10**9,
}


def check_limit(kind: str, count: int, owner: str) -> None:
    if count > LIMITS[kind]:
        raise InputError(f"{owner} has {count:,} {kind}; the limit is {LIMITS[kind]:,}.")
