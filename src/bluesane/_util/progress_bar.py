"""tqdm's bar, made safe for a process that forks workers or is killed. It is slow to import, so import it on use."""

import threading
from typing import Any

from tqdm import tqdm

DEFAULT_ROW_COUNT = 24


class ProgressBar(tqdm):  # type: ignore[misc]
    monitor_interval = 0  # the monitor's thread would rule out a fork

    def __init__(self, *arguments: Any, **options: Any) -> None:
        # tqdm draws nothing on a terminal that reports no size, as that of a container may.
        super().__init__(*arguments, nrows=DEFAULT_ROW_COUNT, **options)
        self.ncols: int | None = max(getattr(self, "ncols", None) or 0, 0) or None


ProgressBar.set_lock(threading.RLock())  # the default is a semaphore, which a killed process leaks
