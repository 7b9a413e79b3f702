"""Vectorised random draws. A hash of an id gives an entity the same traits in every row."""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


def hashed(ids: Integers, salt: int) -> Integers:
    """Return 63 well-mixed bits for each id (SplitMix64), independent for each salt."""
    bits = ids.astype(np.uint64) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray((bits ^ (bits >> np.uint64(31))) >> np.uint64(1), np.int64)


def uniform(ids: Integers, salt: int) -> Floats:
    """Return a number in [0, 1) for each id."""
    return (hashed(ids, salt) >> 10) / 2.0**53


def skewed(draws: Floats, count: int, exponent: float = 1.0) -> Integers:
    """Turn uniform draws into ranks below count, as likely as 1 / (rank + 1) ** exponent."""
    if exponent == 1.0:
        ranks = np.power(count + 1.0, draws)
    else:
        rise = 1.0 - exponent
        ranks = np.power(1.0 + draws * ((count + 1.0) ** rise - 1.0), 1.0 / rise)
    return np.minimum(ranks.astype(np.int64), count) - 1
