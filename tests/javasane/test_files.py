"""Config.java, JavaSANE's binary files, and float formatting."""

import struct

import numpy as np
import pytest

from bluesane import BluesaneError
from bluesane.javasane import Config, read_neurons, write_neurons
from bluesane.javasane.config import format_float

CONFIG_SOURCE = """\
package sane;

public class Config {
    public static int POP_SIZE = 120;  /* neurons */
    public static int NUM_BREED = 24;
    public static int ELITE = 20;      /* those that breed */
    public static float ETA = 0.3F;
    public static boolean RANDOM_POP = false;
    public static boolean LAMARCKIAN = false;
}
"""
EXPECTED = Config(POP_SIZE=120, NUM_BREED=24, ELITE=20, RANDOM_POP=False)


@pytest.fixture
def load_config(tmp_path):
    def read(text, changes=None, encoding="utf-8"):
        (tmp_path / "Config.java").write_bytes(text.encode(encoding))
        return Config.load(tmp_path / "Config.java", changes)

    return read


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("", "", "utf-8"),
        ("", "", "utf-8-sig"),
        ("\n", "\r\n", "utf-8"),
        (";", "; // why\r", "utf-8"),
        ("neurons", "Größe, tamaño … \u00c5", "utf-8"),
        ("neurons", "Größe, tamaño …", "cp1252"),
        ("/* neurons */", "// public static int POP_SIZE = 9;", "utf-8"),
        ("/* neurons */", "/* once:\n public static int MUT_RATE = 9; // or so\n */", "utf-8"),
        ("/* neurons */", "// the user's /* unclosed", "utf-8"),
        ("/* neurons */", 'static String NOTE = "/* int MUT_RATE = 9; \\" //"; char Q = \'"\';', "utf-8"),
        ("/* neurons */", "static int[] MINE = {1, 2}; static double PI = Math.atan2(0, -1);", "utf-8"),
        ("public static", "static final", "utf-8"),
        (" = ", "\t=\n\t", "utf-8"),
        (" ", "\u00a0", "utf-8"),
        (";\n    public static int ELITE", ", ELITE", "utf-8"),
        ("= 24", "= Config.POP_SIZE / 5", "utf-8"),
        ("= 24", "= (POP_SIZE + 4) / 5", "utf-8"),
        ("= 24", "= 030", "utf-8"),
        ("= 24", "= 0x18", "utf-8"),
        ("int ELITE = 20", "float HALF = 1 / 2F; int ELITE = 4_0L * HALF", "utf-8"),
    ],
)
def test_config_load_ignores_formatting(load_config, old, new, encoding):
    assert load_config(CONFIG_SOURCE.replace(old, new), encoding=encoding) == EXPECTED


def test_config_changes_override_file_and_derived_constants(load_config):
    config = load_config(CONFIG_SOURCE.replace("= 24", "= POP_SIZE / 5"), {"pop_size": 150, "MUT_RATE": "3F", "ETA": 1})
    assert config == EXPECTED.replace(POP_SIZE=150, NUM_BREED=30, MUT_RATE=3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= 120", "= size()", "cannot evaluate POP_SIZE"),
        ("= 120;", "= 120", "cannot evaluate POP_SIZE"),
        ("= 120", "= 1 / 0", "cannot evaluate POP_SIZE"),
        ("= 120", "= 120.5", "an integer"),
        ("= 120", "= 2000000000", "at most"),
        ("0.3F;", "0.3F", "RANDOM_POP once"),
        ("/* neurons */", "int POP_SIZE = 7;", "twice"),
        ("/* neurons */", "static { POP_SIZE = 70; }", "POP_SIZE once"),
        ("POP = false", "POP = 0", "true or false"),
        ("LAMARCKIAN = false", "LAMARCKIAN = true", "swaps input and output"),
        ("package", "/** /// package", "none of"),
    ],
)
def test_config_load_rejects_invalid_source(load_config, old, new, message):
    text = CONFIG_SOURCE.replace(old, new)
    with pytest.raises(BluesaneError, match=message):
        load_config(text.replace("*/", "") if message == "none of" else text)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"GENE_SIZE": 7}, "even"),
        ({"NUM_HIDDEN": 1001}, "NUM_HIDDEN must not exceed POP_SIZE"),
        ({"NUM_TRIALS": 99}, "TOP_NETS is 100, NUM_TRIALS is 99"),
        ({"ELITE": 201}, "ELITE must not exceed NUM_BREED"),
        ({"NUM_BREED": 400}, "twice ELITE"),
        ({"POP_SIZE": 399}, "half of POP_SIZE"),
        ({"TOP_NETS_BREED": 51}, "half of TOP_NETS"),
        ({"SAVE_CYCLE": 0}, "at least 1"),
        ({"SEED_FLAG": True}, "broken"),
        ({"POP_SIZE": 10**7, "GENE_SIZE": 1000}, "the limit"),
        ({"POPSIZE": 3}, "did you mean 'POP_SIZE'"),
    ],
)
def test_config_rejects_settings_that_crash_javasane(changes, message):
    with pytest.raises(BluesaneError, match=message):
        Config.load(None, changes)


def test_config_load_parses_or_rejects_fuzzed_source(load_config, rng):
    fragments = [*"/*\"'\\;=,(){}-.0\0\n é", "int ", "POP_SIZE", "9" * 400, "1e999", "true"]
    error_count = 0
    for _ in range(600):
        text = CONFIG_SOURCE
        for index in rng.integers(len(CONFIG_SOURCE), size=3):
            text = text[:index] + fragments[rng.integers(len(fragments))] + text[index + rng.integers(3) :]
        try:
            assert load_config(text).POP_SIZE >= 2 * load_config(text).NUM_BREED
        except BluesaneError:
            error_count += 1
    assert 0 < error_count < 600


def test_neurons_are_written_big_endian_and_read_in_either_order(tmp_path):
    path = tmp_path / "pop"
    genes = [[0, 1.5], [2, -0.25], [1, 0]]
    write_neurons(path, genes)
    assert path.read_bytes() == struct.pack(">2i6f", 3, 2, 0, 1.5, 2, -0.25, 1, 0)
    assert read_neurons(path).tolist() == genes
    path.write_bytes(struct.pack("<2i6f", 3, 2, 0, 1.5, 2, -0.25, 1, 0))
    assert read_neurons(path).tolist() == genes


@pytest.mark.parametrize("genes", [[0, 1], [[0, 1, 2]], [[0.5, 1]], [[0, 1e99]], [[0, 1], [0]], [[]], [["a", "b"]]])
def test_write_neurons_rejects_invalid_genes(tmp_path, genes):
    with pytest.raises(BluesaneError):
        write_neurons(tmp_path / "pop", genes)
    assert not list(tmp_path.iterdir())


def test_read_neurons_parses_or_rejects_fuzzed_file(tmp_path, rng):
    path = tmp_path / "pop"
    error_count = 0
    for _ in range(600):
        data = bytearray(struct.pack(">2i8f", 2, 4, 0, 1.5, 2, -0.25, 1, 0, 2, 7))
        data[rng.integers(len(data))] = rng.choice([0, 1, 127, 128, 255])
        path.write_bytes(data := data[: rng.integers(80)])
        try:
            genes = read_neurons(path, labels=3)
        except BluesaneError:
            error_count += 1
        else:
            assert struct.pack(">2i8f", *genes.shape, *genes.flat) == data
            assert set(genes[:, ::2].flat) <= {0, 1, 2}
    assert 0 < error_count < 600


@pytest.mark.parametrize(
    "text",
    [
        "0.0",
        "-0.0",
        "112.0",
        "11.113477",
        "0.001",
        "9.999999E-4",
        "1.0E-4",
        "9999999.0",
        "1.0E7",
        "-1.2345678E7",
        "3.4028235E38",
        "-Infinity",
    ],
)
def test_format_float_matches_java(text):
    assert format_float(float(np.float32(text))) == text
