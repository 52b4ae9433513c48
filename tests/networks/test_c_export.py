import re
import shutil
import subprocess

import numpy as np
import pytest
from c_policies import CompiledPolicy, compile_library, compile_policies, flatten_raw
from policies import NESTED, make_policy, sample_value

import bluesane as bs
from bluesane.networks.spaces import Box, Dict, Discrete, OneOf, Text, Tuple
from bluesane.registry.presets import ALGORITHMS

ROUNDED = Tuple(tuple(Box((2,), dtype) for dtype in ("float16", "float64", "int8", "bool")))


def make_dense_policy(form, hidden, rng, scale):
    network = bs.Networks.from_vectors(form, hidden, rng.normal(0, scale, (1, form.dimension(hidden))))
    return bs.Policy(network, input_scale=[0.3, 1, 7], input_offset=[0, 0.1, -2], output_scale=3.3, output_offset=-0.7)


def test_save_c_matches_every_form_exactly_over_1000_steps(rng, tmp_path):
    """These recurrent networks are chaotic, so any difference in rounding would grow."""
    shapes = [
        (bs.Form(3, 2), 1),
        (bs.Form(3, 2, "logistic", bias=True, direct=True), 0),
        (bs.Form(3, 2, recurrent=True, direct=True, cascade=True), 0),
        (bs.Form(3, 2, "logistic", cascade=True), 6),
        (bs.Form(3, 2, "logistic", bias=True, recurrent=True), 11),
        (bs.Form(3, 2, recurrent=True, direct=True), 24),
        (bs.Form(3, 2, bias=True, recurrent=True, direct=True, cascade=True), 21),
    ]
    policies = [make_dense_policy(form, hidden, rng, 0.8) for form, hidden in shapes]
    observations = rng.normal(0, 0.1, (1000, 3))
    observations[500] = 1e6, -1e9, 0
    for policy, compiled in zip(policies, compile_policies(policies, tmp_path), strict=True):
        expected = policy(observations)
        np.testing.assert_array_equal([compiled(observation) for observation in observations], expected)
        compiled.reset()
        np.testing.assert_array_equal(compiled(observations[0]), expected[0])


@pytest.mark.slow
def test_save_c_matches_exactly_when_optimized(rng, tmp_path):
    policy = make_dense_policy(bs.Form(3, 2, bias=True, recurrent=True, direct=True, cascade=True), 21, rng, 0.8)
    (compiled,) = compile_policies([policy], tmp_path, flags=["-O2"])
    observations = rng.normal(0, 0.1, (1000, 3))
    np.testing.assert_array_equal([compiled(observation) for observation in observations], policy(observations))


@pytest.mark.slow
def test_save_c_matches_champion_of_every_algorithm(rng, tmp_path):
    policies = [
        bs.evolve(
            "single-pole" if "javasane" in name else "double-pole-no-velocity", name, seed=1, generations=3
        ).policy
        for name in ALGORITHMS
    ]
    for policy, compiled in zip(policies, compile_policies(policies, tmp_path), strict=True):
        observations = rng.normal(0, 0.1, (1000, policy.network.form.n_inputs))
        actual = [compiled(observation) for observation in observations]
        np.testing.assert_allclose(actual, policy(observations), rtol=0, atol=1e-9)


@pytest.mark.parametrize("float32", [False, True])
def test_save_c_encodes_and_decodes_every_space(random_networks, rng, tmp_path, float32):
    spaces = [Discrete(4, -2), NESTED, ROUNDED]  # together they have every type of action
    activations = ["tanh", "logistic"] * len(spaces)
    policies = [make_policy(random_networks, *pair) for pair in zip(spaces, activations, strict=False)]
    for policy, compiled in zip(policies, compile_policies(policies, tmp_path, float32), strict=True):
        tolerance = (4e-3 if policy.action_space is ROUNDED else 1e-4) * float32
        for _ in range(40):
            observation = sample_value(policy.observation_space, rng)
            np.testing.assert_allclose(compiled(observation), flatten_raw(policy(observation)), rtol=0, atol=tolerance)


def test_save_c_takes_text_and_one_of_encoded(random_networks, tmp_path):
    space = Tuple((Text("ab", 3), OneOf((Discrete(2), Box((1,))))))
    policy = bs.Policy(random_networks(1, 3, space.size), observation_space=space)
    (compiled,) = compile_policies([policy], tmp_path)
    assert compiled([1, 0, 2, 1, 0, 0, 1, 0]) == policy(("ba", (0, 1)))


def test_save_c_selects_same_choice_when_float32_saturates(tmp_path):
    policy = bs.Policy(bs.Networks(direct_weights=[np.eye(3)]), action_space=Discrete(3))
    (compiled,) = compile_policies([policy], tmp_path, float32=True)
    for sums, expected in [([11, 14, 12], 1), ([-15, -14, -12], 2), ([3, 30, 40], 1)]:
        assert compiled(sums) == policy(sums) == expected


@pytest.mark.parametrize("float32", [False, True])
def test_save_c_stays_in_range_when_observation_is_not_finite(random_networks, tmp_path, float32):
    policy = bs.Policy(random_networks(1, 4, 2, recurrent=True, direct=True))
    (compiled,) = compile_policies([policy], tmp_path, float32)
    for observation in ([np.nan, 0], [np.inf, -np.inf], [0, 0]):
        assert abs(compiled(observation)[0]) <= 1


def test_save_c_sanitizes_file_names(random_networks, tmp_path):
    policy = bs.Policy(random_networks(1, 2, 1))
    prefixes = {
        "My pole-v1.2": "My_pole_v1_2",
        "2nd": "policy_2nd",
        "int": "int",
        "_Régler": "policy_Regler",
        "制御": "policy",
        'a"\n#error ??': "a_error_",
    }
    sources = [tmp_path / f"{stem}.c" for stem in prefixes]
    compile_policies([policy], tmp_path)  # skips on Windows, which forbids some of these names
    for source in sources:
        policy.save_c(source)
    library = compile_library(*sources)
    for prefix in prefixes.values():
        assert CompiledPolicy(library, 1, prefix)([0.3]) == policy([0.3])


def test_save_c_defines_distinct_macro_for_each_key(random_networks, tmp_path):
    keys = ("*/\n#error /*", "??/", "A B", "a-b", "a_b", "size", "x\\", "角度", "$gain {0}", 7)
    space = Dict((Box((2,)),) * len(keys), keys)
    compile_policies([bs.Policy(random_networks(1, 2, space.size), observation_space=space)], tmp_path)
    macros = dict(re.findall(r"#define POLICY0_OBSERVATION_(\w+) (\d+)", (tmp_path / "policy0.h").read_text("ascii")))
    assert list(macros.values()) == ["20", *map(str, range(0, 20, 2))]
    assert macros["A_B_INDEX"] == "4"


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_save_c_header_links_from_cpp(random_networks, tmp_path):
    policy = make_policy(random_networks, None)
    policy.save_c(tmp_path / "policy.c")
    (tmp_path / "main.cpp").write_text(
        '#include "policy.h"\n#include "policy.h"\n'
        "int main() { policy_state state; policy_reset(&state);"
        " double observation[POLICY_OBSERVATION_SIZE] = {1, 2, 3}, action[POLICY_ACTION_SIZE];"
        " policy_step(&state, observation, action); return 50 + int(10 * action[0]); }"
    )
    subprocess.run(["gcc", "-Wall", "-Werror", "main.cpp", "policy.c", "-lm", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "main"]).returncode == 50 + int(10 * policy([1, 2, 3])[0])


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("policy.h", {}, r"must end in \.c"),
        ("policy.c", {"input_scale": 1e39}, "input_scale has numbers too large for float32"),
        ("policy.c", {"action_space": Discrete(2, 2**24)}, "too large to be exact in a C float"),
    ],
)
def test_save_c_writes_nothing_when_rejected(random_networks, tmp_path, name, options, cause):
    with pytest.raises(bs.BluesaneError, match=cause):
        bs.Policy(random_networks(1, 2, 2, 2), **options).save_c(tmp_path / name, float32=True)
    assert list(tmp_path.iterdir()) == []
