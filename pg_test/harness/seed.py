"""The environment variables that steer the seeded tests."""

import os
import random

SEED = int(os.environ.get("DORIC_TEST_SEED", "1"))
# Queries per table layout, and statements per merge history.
ROUNDS = int(os.environ.get("DORIC_TEST_ROUNDS", "60"))


def seeded(*labels: object) -> random.Random:
    """A generator of one test's own, so that running that test alone repeats its failure."""
    return random.Random("/".join(map(str, (SEED, *labels))))
