"""JavaSANE's settings, and the parser of a user's Config.java."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from bluesane._util.atomic_io import PathLike
from bluesane._util.limits import MAX_HIDDEN, MAX_POPULATION
from bluesane.algorithms.hierarchical import MAX_CONNECTIONS, MAX_LABELS, check_genes
from bluesane.errors import BluesaneError, make_unknown_name_error
from bluesane.settings.fields import Settings, setting

MAX_INT = 2**31 - 1
MAX_EXPRESSION_LENGTH = 200
MAX_FILE_LENGTH = 2**20  # characters
LOGGED_NEURONS = 5
_OFFSPRING = "each mating replaces two with its children"
# In every Config.java, but read by nothing in JavaSANE, or only by its two broken features.
UNUSED_CONSTANTS = (
    *("MAX_CONNECTIONS", "DECAY_ETA", "CRITIC", "LOCAL_LEARN", "LL_LOWER_LEVEL", "LL_UPPER_LEVEL", "LOCAL_STEPS"),
    *("MAXIMIZE_R", "ETA", "ALPHA", "NUM_SEED_EXAMPLES", "SEED_NETS", "SEED_TRIALS"),
)

COMMENT_OR_STRING = re.compile(r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])'""")
_DECLARATION = re.compile(r"\b(int|long|short|byte|float|double|boolean)\s+(\w+\s*=[^;{}]*)(;?)")
_LITERAL = re.compile(r"true|false|(0|[1-9]\d{0,8})(\.\d*)?[fFdD]?")
_OCTAL = re.compile(r"(?<![\w.])0(?=[0-7]+[lL]?\b(?!\.))")
_SUFFIX = re.compile(r"(?<![\w.])(?!0[xX])(\.?\d[\d_.]*(?:[eE][-+]?\d+)?)([fFdDlL])\b")


def format_float(value: float) -> str:
    """Format `value` as Java prints a float32: with the fewest digits that parse to the same value."""
    rounded = np.float32(value)
    if not math.isfinite(rounded):
        return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[str(rounded)]
    if rounded == 0 or 1e-3 <= abs(float(rounded)) < 1e7:
        return np.format_float_positional(rounded, trim="0")
    digits, _, exponent = np.format_float_scientific(rounded, trim="0").partition("e")
    return f"{digits}E{int(exponent)}"


def evaluate_expression(expression: str, constants: Mapping[str, Any]) -> Any:
    """Evaluate Java arithmetic on literals and `constants`. Return None for any other expression."""
    if len(expression := " ".join(expression.split())) > MAX_EXPRESSION_LENGTH:
        return None
    text = _OCTAL.sub("0o", expression)
    text = _SUFFIX.sub(lambda match: match[1] if match[2] in "lL" else f"({match[1]}*1.0)", text)
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of some Java literals
            return _evaluate_node(ast.parse(text, mode="eval").body, constants)
    except SyntaxError, ValueError, KeyError, TypeError, ArithmeticError:
        return None


def _divide(numerator: Any, denominator: Any) -> Any:
    quotient = numerator / denominator
    return int(quotient) if isinstance(numerator, int) and isinstance(denominator, int) else quotient


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def _evaluate_node(node: ast.expr, constants: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Name("true" | "false" as word):
            return word == "true"
        case ast.Name(name) | ast.Attribute(ast.Name("Config"), name):
            return constants[name]
        case ast.UnaryOp(operation, operand):
            return _OPERATORS[type(operation)](_evaluate_node(operand, constants))
        case ast.BinOp(left, operation, right):
            result = _OPERATORS[type(operation)](_evaluate_node(left, constants), _evaluate_node(right, constants))
            if abs(result) < 2**63:
                return result
    raise ValueError("not a constant")


@dataclass(frozen=True, kw_only=True)
class Config(Settings, self_contained=True):
    """The constants of Config.java, with the same names and defaults."""

    POP_SIZE: int = setting(1000, "neurons in the population; at least 5", low=LOGGED_NEURONS, high=MAX_POPULATION)
    GENE_SIZE: int = setting(
        24, "genes of a neuron, in pairs of label and weight; even", low=2, high=2 * MAX_CONNECTIONS
    )
    NUM_HIDDEN: int = setting(12, "neurons in a network; at most POP_SIZE", low=1, high=MAX_HIDDEN)
    NUM_INPUTS: int = setting(
        2, "inputs of a network; the pole domains and compiled tasks set their own", low=1, high=MAX_LABELS
    )
    NUM_OUTPUTS: int = setting(1, "outputs of a network", low=1, high=MAX_LABELS)
    NUM_BREED: int = setting(200, "matings in a generation; at most half of POP_SIZE", low=1, high=MAX_POPULATION)
    ELITE: int = setting(200, "neurons that may breed; ELITE <= NUM_BREED < 2 * ELITE", low=1, high=MAX_POPULATION)
    MUT_RATE: float = setting(
        2.0, "mutations in 100 labels, in 50 weights, and in 1,000 slots of teams", low=0, high=MAX_INT
    )
    NUM_TRIALS: int = setting(100, "networks evaluated in a generation", low=1, high=MAX_POPULATION)
    TOP_NETS: int = setting(
        100, "networks kept as teams; at most NUM_TRIALS, and the rest are random", low=0, high=MAX_POPULATION
    )
    TOP_NETS_BREED: int = setting(20, "teams that breed; at most half of TOP_NETS", low=0, high=MAX_POPULATION)
    NUM_ATTEMPTS: int = setting(1, "evaluations summed for each network", low=1, high=MAX_INT)
    SAVE_CYCLE: int = setting(
        25, "a generation whose number is 1 modulo this gets no line in look", low=1, high=MAX_INT
    )
    RANDOM_POP: bool = setting(True, "false starts from POPFILE")
    LAMARCKIAN: bool = setting(False, "must be false, since it is broken in JavaSANE")
    SEED_FLAG: bool = setting(False, "must be false, since it is broken in JavaSANE")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("LAMARCKIAN", "SEED_FLAG"):
            if getattr(self, name):
                raise BluesaneError(
                    f"{name} must be false: it is broken in JavaSANE, which swaps input and output weights when it "
                    "writes a trained network back"
                )
        for is_valid, rule, reason in [
            (self.GENE_SIZE % 2 == 0, "GENE_SIZE must be even", "genes are pairs of label and weight"),
            (self.NUM_HIDDEN <= self.POP_SIZE, "NUM_HIDDEN must not exceed POP_SIZE", "a new team's neurons differ"),
            (self.TOP_NETS <= self.NUM_TRIALS, "TOP_NETS must not exceed NUM_TRIALS", "every kept team is evaluated"),
            (self.ELITE <= self.NUM_BREED, "ELITE must not exceed NUM_BREED", "each of the elite needs children"),
            (self.NUM_BREED < 2 * self.ELITE, "NUM_BREED must be below twice ELITE", "JavaSANE crashes from there on"),
            (2 * self.NUM_BREED <= self.POP_SIZE, "NUM_BREED must not exceed half of POP_SIZE", _OFFSPRING),
            (2 * self.TOP_NETS_BREED <= self.TOP_NETS, "TOP_NETS_BREED must not exceed half of TOP_NETS", _OFFSPRING),
        ]:
            if not is_valid:
                values = ", ".join(f"{word} is {getattr(self, word)}" for word in rule.split() if word.isupper())
                raise BluesaneError(f"{rule}, because {reason}; {values}")
        check_genes(self.POP_SIZE, self.GENE_SIZE // 2, self.NUM_INPUTS + self.NUM_OUTPUTS)

    @classmethod
    def load(cls, path: PathLike | None = None, changes: Mapping[str, Any] | None = None) -> Self:
        """Return the defaults, overridden by the Config.java at `path`, then by `changes` (case-insensitive)."""
        values = _load_constants(path, _resolve_names(path, changes or {}))
        return cls(**{name: value for name, value in values.items() if name in SETTING_NAMES})


SETTING_NAMES = tuple(field.name for field in fields(Config))


def _evaluate_constant(name: str, expression: Any, constants: Mapping[str, Any]) -> Any:
    if not isinstance(expression, str):
        return expression
    value = evaluate_expression(expression, constants)
    if value is None:
        raise BluesaneError(
            f"cannot evaluate {name} = {' '.join(expression.split())[:60]}; "
            "give a number, true, false, or arithmetic on earlier constants"
        )
    return value


def find_config_file(path: PathLike) -> Path | None:
    """Return the Config.java in the same directory as `path`, or None."""
    config = Path(path).expanduser().parent / "Config.java"
    return config if config.is_file() else None


def resolve_changes(path: PathLike | None, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Evaluate `changes`, and key them by their declared names. They may include user-defined constants."""
    overrides = _resolve_names(path, changes)
    values = _load_constants(path, overrides, is_strict=False)
    return {name: values[name] for name in overrides}


def has_only_literal_settings(path: PathLike) -> bool:
    """Return whether the Config.java at `path` runs no code and sets each setting to a literal, so parsing is exact."""
    source = _read_code(path)
    literals = [name for _, name, expression, _ in iter_declarations(source) if _LITERAL.fullmatch(expression)]
    mentioned = [name for name in SETTING_NAMES if re.search(rf"\b{name}\b", source)]
    has_code = source.count("{") != 1 or re.search(r"[(\\]|\+\+|--|[-+*/%&|^<>]=|\b(extends|implements)\b", source)
    is_set_once = all(name in literals and len(re.findall(rf"\b{name}\s*=", source)) == 1 for name in mentioned)
    return bool(mentioned) and is_set_once and not has_code


def _resolve_names(path: PathLike | None, changes: Mapping[str, Any]) -> dict[str, Any]:
    declared = [name for _, name, _, _ in iter_declarations(_read_code(path))] if path and changes else []
    names = {name.upper(): name for name in (*declared, *SETTING_NAMES, *UNUSED_CONSTANTS)}
    overrides = {}
    for key, value in changes.items():
        name = key if key in declared else names.get(key.upper().replace("-", "_"))
        if name is None:
            raise make_unknown_name_error("JavaSANE setting", key, names.values())
        overrides[name] = value
    return overrides


def _load_constants(path: PathLike | None, overrides: Mapping[str, Any], *, is_strict: bool = True) -> dict[str, Any]:
    values = {} if path is None else _read_constants(path, overrides, is_strict)
    for name, value in overrides.items():
        if name not in values:
            values[name] = _evaluate_constant(name, value, values)
    return values


def _read_code(path: PathLike) -> str:
    # Only comments and strings contain non-ASCII characters, so their encoding does not matter.
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_FILE_LENGTH + 1)
    if len(text) > MAX_FILE_LENGTH:
        raise BluesaneError(f"{path} is larger than {MAX_FILE_LENGTH:,} characters")
    return COMMENT_OR_STRING.sub(" ", text)


def iter_declarations(source: str) -> Iterator[tuple[str, str, str, bool]]:
    """Yield each constant's type, name and expression, and whether a semicolon ends it. `source` has no comments."""
    for type_name, assignments, semicolon in _DECLARATION.findall(source):
        for assignment in assignments.split(","):
            name, _, expression = map(str.strip, assignment.partition("="))
            yield type_name, name, expression, bool(semicolon)


def _read_constants(path: PathLike, overrides: Mapping[str, Any], is_strict: bool) -> dict[str, Any]:
    """Return the value of every constant. JavaSANE's constants may refer to user-defined ones.

    An override replaces a declaration's expression, so it also changes the constants derived from it.
    Unless `is_strict`, a setting that cannot be evaluated is None.
    """
    source = _read_code(path)
    constants: dict[str, Any] = {}
    for type_name, name, expression, has_semicolon in iter_declarations(source):
        is_setting = is_strict and name in SETTING_NAMES
        if is_setting and name in constants:
            raise BluesaneError(f"{path} declares {name} twice")
        if is_setting and not has_semicolon:
            raise BluesaneError(f"{path} lacks a semicolon after {name}")
        if is_setting or name in overrides:
            value = _evaluate_constant(name, overrides.get(name, expression), constants)
        else:
            value = evaluate_expression(expression, constants)
        is_widened = type_name in ("float", "double") and type(value) is int and abs(value) <= MAX_INT
        constants[name] = float(value) if is_widened else value
    if not is_strict:
        return constants
    for name in SETTING_NAMES:
        if len(re.findall(rf"\b{name}\s*=(?!=)", source)) > (name in constants):
            raise BluesaneError(f"{path} must set {name} once, as in `public static int POP_SIZE = 1000;`")
    if not constants.keys() & set(SETTING_NAMES):
        raise BluesaneError(f"{path} has none of JavaSANE's constants, such as `public static int POP_SIZE = 1000;`")
    return constants
