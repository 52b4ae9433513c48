"""Tables and sentences that present a study's summary, which is plain data with the names defined here."""

from typing import Literal, get_args

Format = Literal["text", "markdown", "latex", "html", "csv"]
FORMATS = get_args(Format)
BEST, ALL = "best", "all"  # as a baseline: the arm that ranks first, and every other arm
LOW_POWER_MARK = " (low power)"  # follows a verdict from too few runs
COSTS = ("evaluations", "steps", "seconds")
