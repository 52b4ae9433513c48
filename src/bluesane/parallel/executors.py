"""Pools of workers, local or on a Dask cluster: their start, verification, recovery and shutdown."""

import atexit
import os
import pickle
import signal
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    InvalidStateError,
    wait,
)
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

from bluesane._util.provenance import describe_arithmetic
from bluesane.errors import BluesaneError, PoolUnavailableError, import_extra
from bluesane.parallel import worker_process
from bluesane.parallel.module_state import get_user_modules
from bluesane.parallel.serialization import SerializedError

CONNECT_TIMEOUT = 10  # seconds, like all the timeouts and intervals
FIRST_WORKER_TIMEOUT = 60
CLUSTER_TIMEOUT = 20  # for a scheduler that is unresponsive or has no worker; Dask replaces a worker much sooner
CLOSE_TIMEOUT = 2
HEALTH_CHECK_INTERVAL = 0.2  # a check also finds the workers that have joined
POLL_INTERVAL = 0.2  # on Windows, Ctrl-C cannot interrupt a wait that has no timeout
MAX_CRASHES = 3  # consecutive, with no result between them
MAX_INLINE_BYTES = 2**18  # a larger payload is stored on a cluster, and not sent with each call
CACHE_SIZE = 4  # values in each worker: enough for a task, its generalization test and its easier variants

_worker_state = threading.local()  # a Dask worker may have several threads
_shared_pools: dict[int, _SharedPool] = {}  # by process id, since a fork cannot use its parent's pool
_shared_pools_lock = threading.Lock()


class WorkerMismatchError(BluesaneError):
    """A worker's copy of a value differs from the caller's. The message is a clause that says how."""


class Payload(NamedTuple):
    """A pickle that each worker loads only once."""

    token: bytes  # unique
    data: bytes


class WorkerPool:
    """Runs calls on workers whose Python version and arithmetic match those of this process.

    Methods raise `crash_error_type` if a worker crashed, and `PoolUnavailableError` if no worker is left.
    """

    is_local: bool

    def __init__(self, executor: Executor, worker_count: int, crash_error_type: type[Exception]) -> None:
        self._executor = executor
        self.worker_count = worker_count
        self.crash_error_type = crash_error_type

    def submit[T](self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Submit `function(*arguments)`. Its exception keeps its type, and has the worker's traceback as its cause."""
        call = self._executor.submit(_verify_and_call, describe_arithmetic(), function, *arguments)
        future = Future[T]()
        future.add_done_callback(partial(_cancel_call, weakref.ref(call)))
        call.add_done_callback(partial(_copy_outcome, future))
        return future

    def submit_cached[T](
        self, function: Callable[..., T], payload: Payload, prepare: Callable[[Any], object], *arguments: Any
    ) -> Future[T]:
        """Submit `function(prepare(value), *arguments)`, where `value` is unpickled from the `payload`."""
        return self.submit(_call_with_cached, function, payload.token, self._upload(payload), prepare, *arguments)

    def _upload(self, payload: Payload) -> object:
        """Return the argument that a call receives as the payload's data."""
        return payload.data

    def wait(self, futures: Iterable[Future[Any]]) -> None:
        """Wait until one of the `futures` is done, or for `POLL_INTERVAL` at most."""
        wait(futures, POLL_INTERVAL, FIRST_COMPLETED)

    def wait_for_result[T](self, future: Future[T]) -> T:
        while not future.done():
            self.wait([future])
        return future.result()

    def cancel(self, futures: Iterable[Future[Any]]) -> None:
        """Cancel pending calls. A local pool is killed instead, and loky raises if it then finds a cancelled call."""


def _cancel_call(call_reference: weakref.ref[Future[Any]], future: Future[Any]) -> None:
    if future.cancelled() and (call := call_reference()) is not None:
        call.cancel()


def _copy_outcome(future: Future[Any], call: Future[Any]) -> None:
    with suppress(InvalidStateError):  # the caller has cancelled it
        if call.cancelled():
            future.cancel()
        elif (error := call.exception()) is not None:
            future.set_exception(error)
        elif isinstance(result := call.result(), SerializedError):
            future.set_exception(result.rebuild())
        else:
            future.set_result(result)


def iter_with_retries[T](
    open_pool: Callable[[], AbstractContextManager[WorkerPool]], iter_results: Callable[[WorkerPool], Iterable[T]]
) -> Generator[T]:
    """Yield from `iter_results(pool)`. After a worker crash it is called with a new pool, and must resume its work."""
    crash_count = 0
    while True:
        with open_pool() as pool:
            try:
                for result in iter_results(pool):
                    crash_count = 0
                    yield result
                return
            except pool.crash_error_type as error:
                crash_count += 1
                if crash_count == MAX_CRASHES or not pool.is_local:  # Dask has already retried the call
                    frequency = f"{crash_count} times in a row" if pool.is_local else "repeatedly"
                    raise BluesaneError(
                        f"workers died {frequency}; a task that crashes or runs out of memory does this. "
                        "Use jobs=1 to see why"
                    ) from error


def _verify_and_call[T](expected: str, function: Callable[..., T], *arguments: Any) -> T | SerializedError:
    """Return an exception as a value, since an executor reports one that it cannot unpickle as a crash."""
    try:
        if (actual := describe_arithmetic()) != expected:
            raise BluesaneError(f"a worker has {actual}, but its parent has {expected}; their results would differ")
        return function(*arguments)
    except BaseException as error:
        return SerializedError.from_error(error)


def _call_with_cached[T](
    function: Callable[..., T], token: bytes, data: bytes, prepare: Callable[[Any], object], *arguments: Any
) -> T:
    cache: dict[bytes, object] = getattr(_worker_state, "cache", {})
    if token not in cache:
        try:
            value = pickle.loads(data)
        except Exception as error:
            raise WorkerMismatchError(f"unpickling it there raises {type(error).__name__}: {error}") from error
        cache = _worker_state.cache = dict([*cache.items()][1 - CACHE_SIZE :]) | {token: prepare(value)}
    return function(cache[token], *arguments)


class LocalPool(WorkerPool):
    """Worker processes on this machine. An exception that leaves its `with` block kills them."""

    is_local = True
    _executor: Any

    def __init__(self, worker_count: int, threads: int, *, may_fork: bool) -> None:
        from loky import ProcessPoolExecutor
        from loky.backend import get_context

        # A fork is ready in milliseconds, whereas a new interpreter takes as long as twenty runs.
        if may_fork and worker_process.can_fork():
            import multiprocessing

            context = multiprocessing.get_context("fork")
        else:
            context = get_context("loky")
            worker_process.start_resource_trackers()
        # With neither psutil nor pgrep, loky kills a worker but not its children, and warns with a traceback.
        warnings.filterwarnings("ignore", "Failed to kill subprocesses", module=r"loky\.")
        thread_limits = {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "OPENBLAS", "MKL")}
        executor = ProcessPoolExecutor(
            worker_count,
            context=context,
            env=thread_limits | worker_process.make_import_environment(),  # a fork ignores it
            initializer=worker_process.initialize_worker,
            initargs=(worker_process.ParentState.capture(),),
        )
        super().__init__(executor, worker_count, BrokenExecutor)
        self._processes: set[Any] = set()

    def __enter__(self) -> WorkerPool:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.shutdown(kill=error_type is not None)

    def submit[T](self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        directory = nullcontext() if self._processes else worker_process.hide_working_directory()
        with worker_process.defer_stop_signals(), directory:  # loky starts its workers here
            try:
                return super().submit(function, *arguments)
            finally:
                for process in set(self._executor._processes.copy().values()) - self._processes:
                    process.kill = partial(_kill_process, process)  # loky calls it, but its `Popen` has no `kill`
                    self._processes.add(process)

    def shutdown(self, *, kill: bool) -> None:
        """Stop the workers: immediately if `kill`, or else after their pending calls."""
        call_queue = self._executor._call_queue
        self._executor.shutdown(kill_workers=kill)
        for process in self._processes:  # one that loky has lost track of would block the interpreter's exit
            _kill_process(process)
        # If the queue's daemon thread frees a semaphore while the interpreter exits, loky warns of a leak.
        if call_queue is not None and call_queue._thread is not None:
            call_queue._thread.join(CLOSE_TIMEOUT)


class _SharedPool(NamedTuple):
    pool: LocalPool
    inherited_state: object
    module_specs: dict[str, object]  # a module gets a new one when it is reloaded


def get_shared_pool(worker_count: int, *, may_fork: bool = False) -> WorkerPool:
    """Return the pool that is reused across batches and runs, since its workers take a second to start.

    It is replaced when the state that its workers inherited has changed, or a user's module has been reloaded.
    """
    pid = os.getpid()
    specs = {name: module.__spec__ for name, module in get_user_modules().items()}
    with _shared_pools_lock:
        # Importing joblib or scikit-learn sets KMP_ variables, which only tune OpenMP.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("KMP_")}
        state = worker_count, os.getcwd(), environment, list(sys.path)
        if shared := _shared_pools.get(pid):
            is_reloaded = any(shared.module_specs.setdefault(name, spec) is not spec for name, spec in specs.items())
            if is_reloaded or shared.inherited_state != state:
                _shared_pools.pop(pid).pool.shutdown(kill=False)
        if pid not in _shared_pools:
            _shared_pools[pid] = _SharedPool(LocalPool(worker_count, 1, may_fork=may_fork), state, dict(specs))
        return _shared_pools[pid].pool


@atexit.register
def stop_local_workers() -> None:
    """Kill the workers of the shared pool, if there is one."""
    if entry := _shared_pools.pop(os.getpid(), None):
        entry.pool.shutdown(kill=True)


def _kill_process(process: Any) -> None:
    with suppress(OSError):
        if process.is_alive():
            os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


class DaskPool(WorkerPool):
    """The workers of a Dask scheduler, whose health is checked during waits."""

    is_local = False

    def __init__(self, client: Any, address: str, crash_error_type: type[Exception]) -> None:
        self._client = client
        self._address = address
        self._uploads: dict[bytes, object] = {}  # Dask futures by token, oldest first
        self._last_check = self._last_healthy = time.monotonic()
        super().__init__(client.get_executor(pure=False), self._count_threads(), crash_error_type)

    def submit[T](self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        try:
            return super().submit(function, *arguments)
        except Exception:
            self._count_threads()
            raise

    def _upload(self, payload: Payload) -> object:
        """Store a large payload as the result of a task. Unlike scattered data, that survives the loss of a worker."""
        if len(payload.data) <= MAX_INLINE_BYTES:
            return payload.data
        if payload.token not in self._uploads:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # about the size of the graph
                upload = self._client.submit(bytes, payload.data, key=f"bluesane-payload-{payload.token.hex()}")
            self._uploads = dict([*self._uploads.items()][1 - CACHE_SIZE :]) | {payload.token: upload}
        return self._uploads[payload.token]

    def wait(self, futures: Iterable[Future[Any]]) -> None:
        super().wait(futures)
        if time.monotonic() - self._last_check < HEALTH_CHECK_INTERVAL:
            return
        thread_count = self._count_threads()
        self.worker_count = thread_count or self.worker_count
        previous_check = self._last_check
        self._last_check = time.monotonic()
        # After a long gap between checks, it is unknown for how long there has been no worker.
        if thread_count or self._last_check - previous_check > CLUSTER_TIMEOUT + HEALTH_CHECK_INTERVAL:
            self._last_healthy = self._last_check
        elif self._last_check - self._last_healthy > CLUSTER_TIMEOUT:
            raise PoolUnavailableError(
                f"the Dask scheduler at {self._address} has had no workers for {CLUSTER_TIMEOUT} seconds"
            )

    def wait_for_result[T](self, future: Future[T]) -> T:
        try:
            return super().wait_for_result(future)
        except CancelledError:
            raise PoolUnavailableError(f"the Dask scheduler at {self._address} stopped, or dropped its work") from None
        except OSError:  # raised by the call, unless the scheduler is gone
            self._count_threads()
            raise

    def cancel(self, futures: Iterable[Future[Any]]) -> None:
        for future in futures:
            future.cancel()

    def _count_threads(self) -> int:
        """Return the total thread count of the workers, or raise if the scheduler does not respond."""
        client = self._client
        with suppress(OSError, CancelledError, RuntimeError):
            if client.status == "running" and (scheduler := client.scheduler) is not None:
                return sum(client.sync(scheduler.ncores, callback_timeout=CLUSTER_TIMEOUT).values())
        raise PoolUnavailableError(f"the Dask scheduler at {self._address} stopped answering")


@contextmanager
def open_dask_pool(address: str) -> Iterator[WorkerPool]:
    """Connect to the Dask scheduler at `address`, and wait for its first worker."""
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BluesaneError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with _disable_logs("distributed", "tornado.application", "asyncio"):
        try:
            deadline = time.monotonic() + FIRST_WORKER_TIMEOUT
            while not (pool := DaskPool(client, address, distributed.KilledWorker)).worker_count:
                if time.monotonic() > deadline:
                    raise BluesaneError(f"the Dask scheduler at {address} has no workers")
                time.sleep(POLL_INTERVAL)
            yield pool
        finally:
            with suppress(OSError, CancelledError):
                client.close(timeout=CLOSE_TIMEOUT)


@contextmanager
def _disable_logs(*names: str) -> Iterator[None]:
    """Disable these loggers. Dask logs a traceback for each call that finds its connection lost."""
    import logging

    descendants = [name for name in logging.root.manager.loggerDict if name.startswith(names)]
    loggers = [logging.getLogger(name) for name in (*names, *descendants)]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
