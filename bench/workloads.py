"""Times a study, or a series of lone runs, on one core of a new process. Any version of bluesane can run this file."""

import json
import os
import resource
import subprocess
import sys
import time
from typing import NamedTuple


class Workload(NamedTuple):
    task: str  # a built-in task's name, or "car" for the compiled one of compiled_tasks.py
    algorithm: str
    run_count: int
    max_evaluations: int | None = None
    is_study: bool = True
    shares_lanes: bool = True
    first_seed: int = 1000

    def scale_runs(self, factor):
        return self._replace(run_count=max(2, round(self.run_count * factor)))


class Measurement(NamedTuple):
    seconds: float
    evaluations: int
    evaluations_to_solve: list[int]  # of the solved runs
    peak_bytes: int

    @property
    def evaluation_rate(self):
        return self.evaluations / self.seconds


STUDIES = [
    Workload("Pendulum-v1", "blue-cma", 24),
    Workload("MountainCar-v0", "blue-cma", 24),
    Workload("thesis", "blue-cma", 50),
    Workload("thesis", "es-sane", 20, max_evaluations=25_000),
    Workload("thesis", "hierarchical-sane", 40, max_evaluations=25_000),
    Workload("thesis", "bluesane", 40, max_evaluations=25_000),
    Workload("double-pole", "neat", 60),
]


def run_in_subprocess(python, workload):
    excluded = {"PYTHONPATH"} if python != sys.executable else set()
    environment = {name: value for name, value in os.environ.items() if name not in excluded} | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([python, __file__, json.dumps(workload)], env=environment)
    return Measurement(*json.loads(output))


def measure_alternately(variants, round_count):
    """Return the total `Measurement` of each (python, workload). Each round continues the seeds of the last."""
    rounds = [
        [
            run_in_subprocess(python, workload._replace(first_seed=workload.first_seed + index * workload.run_count))
            for python, workload in variants
        ]
        for index in range(round_count)
    ]
    return [add_measurements(measurements) for measurements in zip(*rounds, strict=True)]


def add_measurements(measurements):
    seconds, evaluations, to_solve, peak_bytes = zip(*measurements, strict=True)
    return Measurement(sum(seconds), sum(evaluations), [count for each in to_solve for count in each], max(peak_bytes))


def create_task(name):
    import bluesane as bs

    if name != "car":
        return bs.get_task(name)
    from compiled_tasks import reset_in_valley, step_car

    return bs.CompiledTask(reset_in_valley, step_car, state_size=2, n_inputs=2, n_outputs=1, max_steps=200)


def measure_workload(workload):
    import bluesane as bs

    if not workload.shares_lanes:
        from bluesane.studies.run_dispatch import WorkerConfig

        WorkerConfig.shares_lanes = False
    task = create_task(workload.task)
    bs.compare(task, [workload.algorithm], runs=2, generations=2, jobs=1)  # imports what the runs need
    limits = {"max_evaluations": workload.max_evaluations} if workload.max_evaluations else {}
    seed, count = workload.first_seed, workload.run_count
    start_time = time.process_time()
    if workload.is_study:
        rows = bs.compare(task, [workload.algorithm], runs=count, seed=seed, jobs=1, **limits).runs
    else:
        rows = [bs.evolve(task, workload.algorithm, seed=seed + i, threads=1, **limits).summary() for i in range(count)]
    return Measurement(
        time.process_time() - start_time,
        sum(row["evaluations"] for row in rows),
        [row["evaluations_to_solve"] for row in rows if row["solved"]],
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024),
    )


if __name__ == "__main__":
    print(json.dumps(measure_workload(Workload(*json.loads(sys.argv[1])))))
