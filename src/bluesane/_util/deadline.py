"""The deadline of the run that is calling a task."""

import math
from contextvars import ContextVar

# By time.perf_counter. A task reads it to bound work that is not one of the run's episodes.
current_deadline: ContextVar[float] = ContextVar("current_deadline", default=math.inf)
