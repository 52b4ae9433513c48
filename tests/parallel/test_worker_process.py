import os
import subprocess
import sys

import pytest

from bluesane import _backend
from bluesane.parallel.executors import LocalPool


@pytest.mark.parametrize("options", [[], ["-E"]])
def test_workers_ignore_modules_in_working_directory(options, tmp_path):
    """PYTHONSAFEPATH does it, and must reach neither the caller nor the processes that a task starts."""
    directory = tmp_path / "received"
    directory.mkdir()
    for name in ("random", "signal", "loky", "multiprocessing", "sitecustomize"):
        (directory / f"{name}.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w').close()")
    (tmp_path / "script.py").write_text(
        "import os\nfrom bluesane.parallel.executors import LocalPool\n"
        "os.chdir('received')\n"
        "with LocalPool(1, 1, may_fork=False) as pool:\n"
        "    print(pool.submit(os.getenv, 'PYTHONSAFEPATH').result(), os.getenv('PYTHONSAFEPATH'))\n"
        "    assert pool.submit(os.getcwd).result() == os.getcwd() and os.getcwd().endswith('received')\n"
    )
    environment = os.environ | {"PYTHONPATH": os.curdir}
    environment.pop("PYTHONSAFEPATH", None)
    command = [sys.executable, *options, "script.py"]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    assert (process.stdout, process.stderr) == ("None None\n", "")
    assert not (tmp_path / "marker").exists()


def test_worker_survives_heap_growth(monkeypatch):
    pytest.importorskip("psutil")
    monkeypatch.setenv("LOKY_MAX_MEMORY_LEAK_SIZE", "1e6")

    def grow_heap(size):
        sys.modules["loky.process_executor"]._MEMORY_LEAK_CHECK_DELAY = 0
        sys.retained = b"x" * size
        return os.getpid()

    with LocalPool(1, 1, may_fork=False) as pool:
        assert len({pool.submit(grow_heap, size).result() for size in (0, 10**7, 10**7, 0)}) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="forks the outer worker")
@pytest.mark.parametrize("pool", ["context.Pool(1)", "loky.ProcessPoolExecutor(1, context=context)"])
def test_study_runs_inside_worker(pool, python):
    code = (
        "import multiprocessing, loky, bluesane as bs\n"
        "def get_fitness(jobs):\n"
        "    task = bs.FunctionTask(lambda network: network([1.0])[0], 1, 1, jobs=jobs)\n"
        "    runs = bs.compare('thesis', runs=2, generations=1, jobs=jobs).runs\n"
        "    return [run['fitness'] for run in runs], bs.evolve(task, 'cma', seed=1, generations=1).fitness\n"
        "context = multiprocessing.get_context('fork')\n"
        "expected = get_fitness(1)\n"
        f"with {pool} as pool:\n"
        "    print(list(pool.map(get_fitness, [2])) == [expected])"
    )
    assert python(code) == "True"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems never fork")
def test_pool_never_forks_after_jvm_starts(python):
    jpype = pytest.importorskip("jpype")
    try:
        jpype.getDefaultJVMPath()
    except jpype.JVMNotFoundException:
        pytest.skip("needs Java")
    code = (
        "import jpype\nfrom bluesane.parallel.worker_process import can_fork\n"
        "before = can_fork()\njpype.startJVM()\nprint(before, can_fork())"
    )
    assert python(code) == "True False"


@pytest.mark.parametrize("name", ["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"])
def test_default_thread_count_respects_slurm(name, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(_backend, "_read_cpu_quota", lambda: 64)
    monkeypatch.setattr(os, "environ", {name: "3"})
    assert _backend.get_default_thread_count() == 3


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "max 100000"}),
        ("4:cpu,cpuacct:/job/step", {"cpu/job/cpu.cfs_quota_us": "250000", "cpu/job/cpu.cfs_period_us": "100000"}),
    ],
)
def test_cpu_quota_includes_ancestor_cgroups(membership, files, tmp_path):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert _backend._read_cpu_quota(str(tmp_path), str(tmp_path / "membership")) == 3
