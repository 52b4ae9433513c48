import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import Future
from functools import partial
from types import SimpleNamespace

import pytest

import bluesane as bs
from bluesane.parallel.executors import open_dask_pool

distributed = pytest.importorskip("distributed")


@contextlib.contextmanager
def start_cluster(directory, worker_count):
    """Start a real scheduler and its workers, on loopback only."""
    scheduler_file = directory / "scheduler.json"
    dask = [sys.executable, "-m", "dask"]
    shared = [
        "--host=127.0.0.1",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
        f"--scheduler-file={scheduler_file}",
    ]
    worker = [*dask, "worker", *shared, "--nthreads=1", "--no-nanny", f"--local-directory={directory}"]
    commands = [[*dask, "scheduler", *shared, "--port=0"], *[worker] * worker_count]
    processes = [subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL) for command in commands]
    try:
        deadline = time.monotonic() + 120
        while not scheduler_file.exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        with distributed.Client(scheduler_file=str(scheduler_file), set_as_default=False) as client:
            client.wait_for_workers(worker_count, timeout=120)
            address = client.scheduler.address
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("dask"), 2) as (address, _):
        yield address


def get_outcomes(runs):
    return [(run["algorithm"], run["seed"], run["steps"], run["fitness"]) for run in runs]


def test_cluster_matches_local_results(scheduler, cli):
    command = ["compare", "thesis", "-a", "sane", "-a", "esp", "--runs", 10, "--generations", 10, "--json"]
    remote, local = (json.loads(cli(*command, *options)[1]) for options in (["--scheduler", scheduler], ["--jobs", 1]))
    assert get_outcomes(remote["runs"]) == get_outcomes(local["runs"])


def test_pool_rejects_worker_when_arithmetic_differs(scheduler, monkeypatch):
    monkeypatch.setattr("bluesane._util.provenance.__version__", "0.0")
    with pytest.raises(bs.BluesaneError, match="results would differ"):
        bs.compare("thesis", runs=2, generations=1, scheduler=scheduler)


def test_pool_rejects_worker_when_python_version_differs(scheduler, monkeypatch):
    version = SimpleNamespace(version_info=SimpleNamespace(major=3, minor=99))
    monkeypatch.setattr("bluesane._util.provenance.sys", version)
    with pytest.raises(bs.BluesaneError, match=r"a worker has Python 3\.\d+,.* its parent has Python 3\.99"):
        bs.compare(bs.FunctionTask(lambda _: 0.0, 1, 1), runs=2, generations=1, scheduler=scheduler)


@pytest.mark.parametrize("command", [bs.evolve, bs.compare])
def test_cluster_rejects_task_when_scores_differ(command, scheduler, monkeypatch):
    monkeypatch.setenv("FITNESS_OFFSET", "5")  # after the workers have started
    task = bs.FunctionTask(lambda _: float(os.environ.get("FITNESS_OFFSET", 0)), 1, 1)
    with pytest.raises(bs.BluesaneError, match="the task differs in a worker"):
        command(task, "cma", generations=1, scheduler=scheduler)


@pytest.mark.parametrize("command", [bs.evolve, partial(bs.compare, runs=4)])
def test_cluster_receives_large_task_once(command, scheduler, monkeypatch):
    data = bytes(1_000_000)
    sent_sizes = []
    submit = distributed.Client.submit

    def record_sizes(client, function, *arguments, **options):
        sent_sizes.extend(len(argument) for argument in arguments if isinstance(argument, bytes))
        return submit(client, function, *arguments, **options)

    monkeypatch.setattr(distributed.Client, "submit", record_sizes)
    task = bs.FunctionTask(lambda network: network([1.0])[0] + data[-1], 1, 1)
    command(task, "cma", generations=2, scheduler=scheduler)
    assert len(data) < sum(sent_sizes) < 2 * len(data)


def test_pool_counts_workers_that_join_later():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster,
        open_dask_pool(cluster.scheduler_address) as pool,
    ):
        cluster.scale(3)
        cluster.wait_for_workers(3)
        for _ in range(3):
            pool.wait([Future()])
        assert pool.worker_count == 3


@pytest.mark.slow
def test_distributed_run_matches_local_run(scheduler, cli, tmp_path):
    pytest.importorskip("gymnasium")
    (tmp_path / "spied.py").write_text(
        "import os, time, gymnasium\n"
        "class Spied(gymnasium.Wrapper):\n"
        "    def reset(self, **options):\n"
        f"        open(os.path.join({str(tmp_path)!r}, f'pid{{os.getpid()}}'), 'w').close()\n"
        "        time.sleep(0.02)  # or one worker might do it all\n"
        "        return self.env.reset(**options)\n"
        "def task():\n"
        "    return Spied(gymnasium.make('Pendulum-v1', max_episode_steps=10))\n"
    )
    for task in (tmp_path / "spied.py", "thesis"):
        arguments = "run", task, "--seed", 0, "--generations", 3, "--json"
        remote, local = (json.loads(cli(*arguments, *options)[1]) for options in (["--scheduler", scheduler], []))
        assert remote | {"seconds": 0} == local | {"seconds": 0}
    assert len(list(tmp_path.glob("pid*"))) == 3  # this process, and both workers


def test_study_uses_both_workers_and_survives_crash(scheduler, tmp_path):
    """This kills a worker of the shared cluster, so it must follow the other tests that use it."""

    def compute_fitness(network):
        (tmp_path / f"{os.getpid()}.pid").touch()
        try:
            (tmp_path / "token").unlink()
        except FileNotFoundError:
            return float(network([1.0])[0])
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    (tmp_path / "token").touch()
    task = bs.FunctionTask(compute_fitness, n_inputs=1, n_outputs=1)
    remote = bs.compare(task, runs=6, generations=1, scheduler=scheduler)
    assert len(list(tmp_path.glob("*.pid"))) == 3  # this process, which probes the task, and both workers
    assert not (tmp_path / "token").exists()
    assert get_outcomes(remote.runs) == get_outcomes(bs.compare(task, runs=6, generations=1, jobs=1).runs)


def test_compare_fails_when_scheduler_unreachable(cli, monkeypatch):
    monkeypatch.setattr("bluesane.parallel.executors.CONNECT_TIMEOUT", 0.2)
    with socket.socket() as unresponsive:
        unresponsive.bind(("127.0.0.1", 0))
        status, _, errors = cli("compare", "thesis", "--scheduler", f"tcp://127.0.0.1:{unresponsive.getsockname()[1]}")
    assert (status, "cannot reach a Dask scheduler" in errors) == (2, True)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(
    ("process_index", "signal_name"),
    [
        (0, "SIGKILL"),
        pytest.param(1, "SIGKILL", marks=pytest.mark.slow),
        *(pytest.param(0, name, marks=pytest.mark.slow) for name in ("SIGTERM", "SIGSTOP")),
    ],
)
def test_study_stops_when_cluster_lost(process_index, signal_name, tmp_path):
    code = (
        "from bluesane.cli.main import main\n"
        "from bluesane.parallel import executors\n"
        "executors.CLUSTER_TIMEOUT = 3\n"
        "exit(main())"
    )
    journal = tmp_path / "study" / "champions.jsonl"
    with start_cluster(tmp_path, 1) as (address, processes):
        command = ["compare", "thesis", "--runs=100000", "--generations=20", "--scheduler", address]
        command = [sys.executable, "-c", code, *command, "--out", journal.parent]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as study:
            try:
                while study.poll() is None and not journal.exists():
                    time.sleep(0.01)
                processes[process_index].send_signal(getattr(signal, signal_name))
                errors = study.communicate(timeout=60)[1]
            finally:
                study.kill()
    assert (study.returncode, "Traceback" in errors) == (2, False), errors
    assert "the Dask scheduler at" in errors
    assert f"bluesane resume {journal.parent}" in errors
    assert bs.load_study(journal.parent).runs
