"""What a Java domain shares with the engine: the fields of Sane and Config, and the population's neurons."""

import math
from pathlib import Path

import numpy as np
import pytest
from recordings import SMALL_SETTINGS, make_arguments

from bluesane import BluesaneError, javasane
from bluesane.javasane.config import has_only_literal_settings, resolve_changes
from bluesane.javasane.java.sources import collect_sources

SMALL = {name: int(value) for name, value in (setting.split("=") for setting in SMALL_SETTINGS.split())}
MULTIPLIER = 0x5DEECE66D
# The values of GAME in Live.java.
FIELDS, DRAWS, GAUSSIANS, NEW_GENERATOR, NEURON_IDS, NEURON_SIGOUT, WRITES_GENES = range(7)
ASSIGNS_CONFIG, PLAIN, ASSIGNS_SIZE, ASSIGNS_GENERATION, RETURNS_DOUBLE, NORMAL_DRAWS = range(7, 13)


def make_command(words, game, settings=""):
    return make_arguments(f"{words} --domain sane/Live.java", f"{SMALL_SETTINGS} GAME={game} {settings}")


def start_reference_run(generations, **changes):
    """Return a run in Python whose fitness is constant, as it is in most games."""
    plan = javasane.make_plan(lambda net: 1, generations=generations, NUM_INPUTS=3, **SMALL | changes)
    return javasane.start(plan, 1)


def draw_bits(stream, bit_count):
    """Implement `Random.next` from the Java API specification."""
    stream.state = (stream.state * MULTIPLIER + 11) % 2**48
    return stream.state >> 48 - bit_count


def draw_int(stream):
    return (draw_bits(stream, 32) ^ 2**31) - 2**31


def draw_gaussian_pair(stream):
    while True:
        u, v = (2 * ((draw_bits(stream, 26) << 27) + draw_bits(stream, 27)) / 2**53 - 1 for _ in range(2))
        if 0 < (radius := u * u + v * v) < 1:
            return [value * math.sqrt(-2 * math.log(radius) / radius) for value in (u, v)]


def test_sane_fields_follow_run(run_steps):
    fields, draws, gaussians, _, random_teams = run_steps(
        make_command("./fields 3 1", FIELDS),
        make_command("draws 3 1", DRAWS),
        make_command("gaussians 2 1", GAUSSIANS, "NUM_TRIALS=5 TOP_NETS=5 TOP_NETS_BREED=2"),
        make_command("replaced 3 1", NEW_GENERATOR),
        make_command("random 1 1", DRAWS, "TOP_NETS=6"),
    )
    assert fields[1].split() == [f"{generation}:./fields" for generation in range(3) for _ in range(10)]

    population = start_reference_run(3).population
    expected_draws = []
    for _ in range(3):
        population.ask()
        expected_draws += [draw_int(population.noise) for _ in range(10)]
        population.tell(np.ones(10))
    assert [int(line.partition(":")[0]) for line in draws[1].split()] == expected_draws
    assert np.array_equal(javasane.read_neurons("draws"), population.neurons)

    # The second value of the third pair is cached across breeding.
    stream = start_reference_run(1, NUM_TRIALS=5, TOP_NETS=5, TOP_NETS_BREED=2).population.noise
    expected_gaussians = [value for _ in range(3) for value in draw_gaussian_pair(stream)]
    assert list(map(float, gaussians[1].split()[:6])) == pytest.approx(expected_gaussians, rel=1e-12)

    run = start_reference_run(3)
    run.population.noise.state = 77 ^ MULTIPLIER
    list(run)
    assert np.array_equal(javasane.read_neurons("replaced"), run.population.neurons)

    # A random team is drawn between the domain's draws.
    population = start_reference_run(1, TOP_NETS=6).population
    expected_lines = []
    for index, team in enumerate(population.hierarchy.teams):
        rows = team if index < 6 else [abs(draw_int(population.noise)) % SMALL["POP_SIZE"] for _ in team]
        expected_lines.append((draw_int(population.noise), population.neurons[rows[0], 1]))
    lines = [line.split(":") for line in random_teams[1].split()]
    assert [(int(draw), np.float32(weight)) for draw, weight in lines] == expected_lines


@pytest.mark.slow
def test_each_neuron_is_one_object(run_steps):
    identities, serial, parallel, _ = run_steps(
        make_command("pop 3 1", NEURON_IDS),
        make_command("serial 3 1", NEURON_SIGOUT),
        make_command("parallel 3 1 --jobs 2", NEURON_SIGOUT),
        make_command("written 1 1", WRITES_GENES),
    )
    population = start_reference_run(3).population
    rows = []
    for _ in range(3):
        rows += population.ask().members.ravel().tolist()
        population.tell(np.ones(10))
    assert list(map(int, identities[1].split())) == [list(dict.fromkeys(rows)).index(row) for row in rows]
    assert (serial[0], parallel[0]) == (0, 0)
    assert "one job evaluates" in parallel[2]
    assert Path("parallel").read_bytes() == Path("serial").read_bytes()
    assert (javasane.read_neurons("000best.bin")[:, 1] == 42).all()
    assert (javasane.read_neurons("written")[: SMALL["ELITE"], 1] == 42).all()


@pytest.mark.slow
def test_config_assignment_takes_effect_or_is_rejected_by_name(run_steps):
    assigned_values = "MUT_RATE=50 NUM_ATTEMPTS=2 NUM_BREED=5 ELITE=5 TOP_NETS=6 SAVE_CYCLE=2"
    rejected = {
        "assigns Config.NUM_HIDDEN = 5, which must not change": make_command("pop 1 1", ASSIGNS_SIZE),
        "assigns Sane.generation = 1, which must not change": make_command("pop 1 1", ASSIGNS_GENERATION),
        "draws from Sane.myRandom, which several jobs": make_command("pop 1 1 --jobs 2", NORMAL_DRAWS),
        "changes Neuron.gene, which several jobs": make_command("pop 1 1 --jobs 2", WRITES_GENES),
        "assigns Config.": make_command("pop 1 1 --jobs 2", ASSIGNS_CONFIG),
        "only `bluesane javasane` applies": f"run sane/Live.java --set constants=GAME={ASSIGNS_CONFIG}".split(),
    }
    Path("pop").write_bytes(b"original")
    *errors, _, _, double_sum = run_steps(
        *rejected.values(),
        make_command("assigned 5 1", ASSIGNS_CONFIG),
        "os.rename('look', 'assigned-look')",
        make_command("expected 5 1", PLAIN, assigned_values),
        make_command("--evaluate 000best.bin", RETURNS_DOUBLE, "NUM_ATTEMPTS=2"),
    )
    for message, (status, _, error_text) in zip(rejected, errors, strict=True):
        assert status != 0
        assert message in error_text
    assert Path("pop").read_bytes() == b"original"
    assert Path("assigned").read_bytes() == Path("expected").read_bytes()
    assert Path("assigned-look").read_text() == Path("look").read_text()
    assert np.float32(double_sum[1]) == 1 + 2**-23


@pytest.mark.slow
def test_settings_come_from_compiled_config(run_steps):
    Path("sane/Config.java").write_text("""package sane;
        public class Config {
            public static int NUM_INPUTS = Domain.SENSORS.length, NUM_OUTPUTS = 1, GENE_SIZE = 1 << 3;
            public static int NUM_HIDDEN, POP_SIZE = Integer.parseInt("1000");
            static { NUM_HIDDEN = POP_SIZE / 200; }
        }""")
    Path("sane/Domain.java").write_text("""package sane;
        class Domain {
            static final String[] SENSORS = {"a", "b", "c", "d"};
            static long Evaluate_net(Network net) { return 10 * net.input.length + net.hidden.length; }
        }""")
    outcomes = run_steps(
        make_arguments("pop 1 1 --config sane/Config.java"),
        make_arguments("--evaluate 000best.bin --config sane/Config.java"),
        "from bluesane import javasane; import bluesane as bs",
        "print(bs.get_task('sane/Domain.java').n_inputs, javasane.make_plan('sane/Domain.java', generations=1)"
        ".algorithm.hidden)",
        make_arguments("derived 1 1 --config sane/Config.java", "POP_SIZE=600"),
    )
    assert outcomes == [(0, "", ""), (0, "45.0\n", ""), (0, "4 5\n", "")]
    assert javasane.read_neurons("pop").shape == (1000, 8)
    assert javasane.read_neurons("000best.bin").shape == (3, 8)


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ('static int POP_SIZE = 500, HALF = POP_SIZE / 2; static float MUT_RATE = 2.5F; String s = "f(x)";', True),
        ("static int POP_SIZE;", False),
        ("static int POP_SIZE = 1 + 2;", False),
        ("static int POP_SIZE = 500, OTHER = POP_SIZE++;", False),
        ("static int POP_SIZE = 500, OTHER = POP_SIZE = 600;", False),
        ("static int POP_SIZE = 500, OTHER = Options.load();", False),
        ("static int POP_SIZE = 500; static { POP_SIZE *= 2; }", False),
    ],
)
def test_config_is_parsed_only_when_literal(tmp_path, members, expected):
    path = tmp_path / "Config.java"
    path.write_text(f"package sane; public class Config {{ {members} }}")
    assert has_only_literal_settings(path) == expected
    assert resolve_changes(path, {"pop_size": "2 * 300"}) == {"POP_SIZE": 600}


@pytest.mark.parametrize(
    ("code", "is_valid"),
    [
        ("// café\n/* é */", True),
        ('String s = "é";', False),
        ("char c = 'é';", False),
        ('String s = "// é";', False),
        ('String s = """ // é\n""";', False),
        ("int café;", False),
    ],
)
def test_source_is_rejected_when_code_is_not_utf8(user_tree, code, is_valid):
    path = Path("tools/Bits.java")
    for encoding in ("utf-8", "latin-1"):
        path.write_text(f"package tools; /* first\nsecond */\npublic class Bits {{ {code} }}", encoding)
        if is_valid or encoding == "utf-8":
            assert path.resolve() in [source.path for source in collect_sources("sane/Domain.java", None, None).files]
        else:
            with pytest.raises(BluesaneError, match=r"Bits\.java:3 is not valid UTF-8"):
                collect_sources("sane/Domain.java", None, None)


@pytest.mark.slow
def test_java_collections_do_not_run_python_collector(run_steps):
    Path("sane/Domain.java").write_text(
        "package sane; class Domain { static int Evaluate_net(Network net) { System.gc(); return 1; } }"
    )
    count_collections = "print(gc.get_stats()[2]['collections'], gc.isenabled(), gc.callbacks)"
    _, before, after = run_steps(
        make_arguments("pop 1 1 --domain sane/Domain.java", SMALL_SETTINGS),
        "import gc; gc.collect(); " + count_collections,
        make_arguments("pop 2 1 --domain sane/Domain.java", SMALL_SETTINGS),
        count_collections,
        make_arguments("pop 0 1 --domain stock"),
    )
    (count_before, _, _), (count_after, is_enabled, callbacks) = before[1].split(), after[1].split()
    assert int(count_after) - int(count_before) <= 2  # the last of a batch may be handled after it ends
    assert (is_enabled, callbacks) == ("True", "[]")
