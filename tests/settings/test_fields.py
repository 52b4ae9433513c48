import copy
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import pytest

import bluesane as bs
from bluesane.settings.fields import is_self_contained
from bluesane.settings.validation import validate_value


@pytest.mark.parametrize(
    ("value_type", "value", "expected"),
    [
        (int | float, 1.5, 1.5),
        (float | int, 2, 2),
        (float | str | None, 2, 2.0),
        (float | str | None, None, None),
        (Literal["auto"] | int, "AUTO", "auto"),
        (str | tuple[int, ...], [1, 2], (1, 2)),
        (bs.Task | Callable[[float], bs.Task], abs, abs),
    ],
)
def test_union_accepts_each_member_type(value_type, value, expected):
    assert repr(validate_value("x", value, value_type, 0, 9)) == repr(expected)


@pytest.mark.parametrize(
    ("value_type", "value", "message"),
    [
        (int | str, 1.5, "an integer from 0 up to 9 or a string, got 1.5"),
        (int | str, 10, "at most 9"),
        (int | float, True, "got True"),
        (int | str, None, "got None"),
        (Literal["auto"] | int, "atuo", "'auto' or an integer"),
        (bs.Task | Callable[[float], bs.Task] | None, 3, "a Task or a function, got 3"),
    ],
)
def test_union_rejects_other_values(value_type, value, message):
    with pytest.raises(bs.BluesaneError, match=message):
        validate_value("x", value, value_type, 0, 9)


class CachedCartPole(bs.CartPole):
    def __init__(self):
        super().__init__()
        self._cached_data = self.source = [1, 2]


@pytest.mark.parametrize("clone", [copy.copy, lambda task: pickle.loads(pickle.dumps(task))])
def test_copy_drops_only_declared_caches(clone):
    task = CachedCartPole()
    task.step(task.start_states()[0], 1.0)  # makes the compiled physics, which cannot be pickled
    assert clone(task)._cached_data == clone(task).source == [1, 2]


def test_self_contained_flag_is_not_inherited():
    class UserCartPole(bs.CartPole):
        __module__ = bs.CartPole.__module__

    assert is_self_contained(bs.make_plan("thesis", "blue-cma"))
    assert not is_self_contained(bs.make_plan(UserCartPole(), "sane"))
    for easy in (UserCartPole(), lambda difficulty: bs.CartPole()):
        assert not is_self_contained(bs.make_plan("thesis", "blue-cma", settings={"easy": easy}))


def test_task_name_is_resolved_by_setting_type():
    @dataclass(frozen=True, kw_only=True)
    class UserBlueprint(bs.SizeBlueprint):
        other_task: bs.Task | None = bs.setting(None, "another task")
        easy: str = bs.setting("", "a word")

    plan = bs.make_plan(
        "thesis", "sane", blueprints=[UserBlueprint()], settings={"other_task": "esp-java", "easy": "thesis"}
    )
    assert plan.blueprints == (UserBlueprint(other_task=bs.get_task("esp-java"), easy="thesis"),)
