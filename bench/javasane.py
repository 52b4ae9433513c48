"""The speed of `bluesane javasane` and of each kind of domain. Usage: python bench/javasane.py [java | heavy]

With `java` it times a light Java domain and the bridge. With `heavy` it compares a heavy domain, and then a light one,
with a plain Java loop, and one job with two. They take a minute and six, and need a JDK and JPype.
"""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import BLUESANE, IMPORT_NUMPY, measure_best_rates, measure_process_seconds

import bluesane as bs
from bluesane import javasane
from bluesane._util.provenance import get_provenance
from bluesane.javasane._net import PoleEvaluator
from bluesane.javasane.java.jdk import find_javac

POLES = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "javasane_poles.py"))
JAVA_SOURCES = [Path(__file__).parents[1] / layer for layer in ("examples/javasane", "tests/data/java")]
COUNTS_CALLS, SLEEPS_20_MS = 3, 8  # values of the test domain's GAME
HEAVY_SECONDS = 0.05  # for each evaluation
HEAVY_GENERATIONS, LIGHT_GENERATIONS = 20, 200  # of 100 evaluations each


def make_compiled_poles():
    """Compile the example's equations with numba."""
    from numba.extending import register_jitable

    for name in ("compute_pole_terms", "compute_derivatives", "add_scaled", "advance", "has_fallen"):
        register_jitable(POLES[name])
    advance, has_fallen, start, divisors = (POLES[name] for name in ("advance", "has_fallen", "START", "DIVISORS"))

    @register_jitable
    def write_state(values, state, observation):
        for i in range(6):
            state[i], observation[i] = values[i], values[i] / divisors[i]
        observation[6] = 0.5

    def reset(state, observation, seed):
        write_state(start, state, observation)
        return 1

    def step(state, action, observation, reward):
        values = advance((state[0], state[1], state[2], state[3], state[4], state[5]), action[0])
        write_state(values, state, observation)
        reward[0] = 1
        return 2 if has_fallen(values) else 1

    return bs.CompiledTask(reset, step, state_size=6, n_inputs=7, n_outputs=1, action_low=-10, action_high=10)


def report_domains():
    """Score the same evolved networks in each domain. The built-in one runs without its episode cache."""
    run = javasane.start(javasane.make_plan("esp-java", generations=30), 12345)
    list(run)
    networks = run.population.ask()
    steps = run.plan.task.measure(networks, 0, 1).steps

    def score_built_in():
        PoleEvaluator(run.plan.task.cart, True).score(networks.genes, networks.members, 7, 1, 1, None)
        return steps

    def make_job(source):
        domain = javasane.make_plan(source, generations=1, NUM_INPUTS=7).task
        return lambda: domain.evaluate(networks).sum()

    jobs = {
        "built-in": score_built_in,
        "compiled by numba": make_job(make_compiled_poles()),
        "Python": make_job(POLES["evaluate_net"]),
    }
    print("| two poles as a domain | million steps a second |\n|---|--:|")
    for name, rate in measure_best_rates(jobs).items():
        print(f"| {name} | {rate / 1e6:.2f} |")


def report_process_time():
    arguments = "javasane pop 200 1 --domain thesis"
    commands = {'python -c "import numpy"': IMPORT_NUMPY, f"bluesane {arguments}": [*BLUESANE, *arguments.split()]}
    with tempfile.TemporaryDirectory(dir=".") as directory:  # a real disk, where /tmp may be memory
        seconds = measure_process_seconds(commands, cwd=directory)
    print("\n| whole process | seconds | times the first |\n|---|--:|--:|")
    for name, duration in seconds.items():
        print(f"| `{name}` | {duration:.3f} | {duration / next(iter(seconds.values())):.1f} |")


def report_java():
    """Time XOR on one core, the bridge around an empty domain, and a sleeping domain on one job and two."""
    command = [*BLUESANE, "javasane", "--domain", "sane/Domain.java", "pop"]
    slow = [*command, "12", "1", f"--set=GAME={SLEEPS_20_MS}", "--jobs"]
    one_core = {"preexec_fn": lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])}
    with tempfile.TemporaryDirectory(dir=".") as directory:
        for layer in JAVA_SOURCES:
            shutil.copytree(layer, directory, dirs_exist_ok=True)
        measure_process_seconds({"compiling": [*command, "1", "1"]}, 1, cwd=directory)
        xor = measure_process_seconds({"xor": [*command, "200", "{}"]}, 3, cwd=directory, **one_core)["xor"]
        one, two = measure_process_seconds({jobs: [*slow, jobs] for jobs in "12"}, 1, cwd=directory).values()
        domain = javasane.make_domain(Path(directory, "sane", "Domain.java"), constants={"GAME": COUNTS_CALLS})
        networks = javasane.start(javasane.make_plan(domain, generations=1), 1).population.ask()
        rate = measure_best_rates({"bridge": lambda: len(domain.evaluate(networks))}, rounds=200)["bridge"]
    print("| a Java domain | measured |\n|---|--:|")
    print(f"| 200 generations of XOR, whole process, on one core | {xor:.2f} s |")
    print(f"| The bridge, for each network, with Build_net | {1e6 / rate:.1f} µs |")
    print(f"| 12 generations of 20 ms networks, one job and two | {one:.1f} and {two:.1f} s: {one / two:.2f} times |")


def measure_process(command, directory):
    """Return the CPU time and the elapsed time of a process. What it prints goes to a file."""
    start_times = os.times()
    start_time = time.perf_counter()
    with open(Path(directory, "output.txt"), "wb") as output:
        subprocess.run(command, cwd=directory, stdout=output, check=True)
    elapsed_seconds = time.perf_counter() - start_time
    return sum(os.times()[2:4]) - sum(start_times[2:4]), elapsed_seconds


def report_heavy():
    """Compare whole processes. The plain loop only evaluates: it neither breeds nor saves."""
    command = [*BLUESANE, "javasane", "--config", "sane/Config.java", "pop"]
    java = [find_javac().with_name("java"), "-cp", "classes", "sane.PlainLoop"]
    with tempfile.TemporaryDirectory(dir=".") as directory:
        for layer in (JAVA_SOURCES[0], Path(__file__).with_name("java")):
            shutil.copytree(layer, directory, dirs_exist_ok=True)
        sources = [f"sane/{path.name}" for path in Path(directory, "sane").glob("*.java")]
        subprocess.run([find_javac(), "-d", "classes", *sources], cwd=directory, check=True)
        calibration = subprocess.check_output([*java, "calibrate", str(HEAVY_SECONDS)], cwd=directory, text=True)
        deals = calibration.split()[-1]
        measure_process([*command, "1", "1"], directory)  # compiles into the cache
        loop_start = measure_process([*java, "1", "0"], directory)
        one_start, two_start = (measure_process([*command, "1", "1", "--jobs", jobs], directory) for jobs in "12")
        light_loop = measure_process([*java, str(100 * LIGHT_GENERATIONS), "0"], directory)
        light = measure_process([*command, str(LIGHT_GENERATIONS), "1"], directory)
        heavy_loop = measure_process([*java, str(100 * HEAVY_GENERATIONS), deals], directory)
        half_loop = [*java, str(50 * HEAVY_GENERATIONS), deals]
        start_time = time.perf_counter()
        for process in [subprocess.Popen(half_loop, cwd=directory, stdout=subprocess.DEVNULL) for _ in range(2)]:
            process.wait()
        two_loop_seconds = time.perf_counter() - start_time
        heavy_command = [*command, str(HEAVY_GENERATIONS), "1", f"--set=DEALS={deals}", "--jobs"]
        one_job, two_jobs = (measure_process([*heavy_command, jobs], directory) for jobs in "12")
    rows = {
        "start-up, plain Java loop": loop_start,
        "start-up, one job": one_start,
        "start-up, two jobs": two_start,
        "light, plain Java loop": light_loop,
        "light, one job": light,
        "heavy, plain Java loop": heavy_loop,
        "heavy, one job": one_job,
        "heavy, two jobs": two_jobs,
    }
    print("| domain, whole process | CPU seconds | elapsed seconds |\n|---|--:|--:|")
    for name, (cpu_seconds, elapsed_seconds) in rows.items():
        print(f"| {name} | {cpu_seconds:.2f} | {elapsed_seconds:.2f} |")
    print(f"\nA heavy evaluation takes {1000 * heavy_loop[1] / (100 * HEAVY_GENERATIONS):.0f} ms.")
    print(f"One job takes {one_job[0] / heavy_loop[0]:.3f} times the plain loop's CPU time.")
    print(f"  Without start-up: {(one_job[0] - one_start[0]) / (heavy_loop[0] - loop_start[0]):.3f}")
    print(f"Two jobs are {one_job[1] / two_jobs[1]:.2f} times as fast as one.")
    print(f"  Without start-up: {(one_job[1] - one_start[1]) / (two_jobs[1] - two_start[1]):.2f}")
    print(f"Two plain loops of half the length are {heavy_loop[1] / two_loop_seconds:.2f} times as fast as one.")


if __name__ == "__main__":
    print(get_provenance(), end="\n\n")
    if sys.argv[1:] == ["java"]:
        report_java()
    elif sys.argv[1:] == ["heavy"]:
        report_heavy()
    else:
        report_domains()
        report_process_time()
