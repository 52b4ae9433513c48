"""The sizes beyond which input is rejected."""

from bluesane.errors import BluesaneError

MAX_HIDDEN = 10_000
MAX_POPULATION = 10_000_000
MAX_ARRAY = 2**27  # numbers in one array: 1 GiB
MAX_STEPS = 10**12  # in an episode
MIN_TIME_STEP, MAX_TIME_STEP = 1e-100, 1e100  # seconds
MAX_SEED = 2**64 - 1
MAX_RUNS = 1_000_000  # of each arm of a study


def check_array_size(count: int, description: str) -> None:
    """Reject an array before it is allocated."""
    if count > MAX_ARRAY:
        raise BluesaneError(f"{description} would need {count:,} numbers in memory; the limit is {MAX_ARRAY:,}")
