import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

from bluesane.parallel.serialization import SerializedError, compute_checksum, serialize


class CodedError(Exception):
    def __init__(self, code, detail):
        super().__init__(f"{code}: {detail}")
        self.code = code


class PrefixedError(Exception):
    def __init__(self, detail):
        super().__init__(f"failed: {detail}")


class LockedError(OSError):
    def __new__(cls, *, code):
        return super().__new__(cls)

    def __init__(self, *, code):
        super().__init__("locked")
        self.code = code
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    "error",
    [
        CodedError(7, "expired"),
        PrefixedError("once"),
        LockedError(code=3),
        ValueError(threading.Lock()),
        FileNotFoundError(2, "missing", "data.csv"),
        SystemExit(4),
    ],
)
def test_error_keeps_type_message_and_traceback(error):
    with pytest.raises(type(error)):
        raise error
    actual = pickle.loads(pickle.dumps(SerializedError.from_error(error))).rebuild()
    assert type(actual) is type(error)
    assert str(actual) == str(error)
    assert getattr(actual, "code", None) == getattr(error, "code", None)
    assert 'test_serialization.py", line' in str(actual.__cause__)


def test_function_keeps_file_name():
    code = pickle.loads(serialize(lambda: lambda: 0))().__code__
    assert code.co_filename == __file__


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_function_keeps_lazy_imports():
    names = {"__name__": "user_file"}
    source = "lazy import xml.dom.minidom\nlazy from math import cos\ndef f(): return xml.dom.minidom.__name__, cos(0)"
    exec(source, names)
    code = "import pickle, sys; print(*pickle.load(sys.stdin.buffer)())"
    output = subprocess.check_output([sys.executable, "-c", code], input=serialize(names["f"]))
    assert output.split() == [b"xml.dom.minidom", b"1.0"]


@pytest.mark.parametrize("order", ["C", "F"])
def test_checksum_detects_edited_array(order):
    array = np.zeros((300, 300), order=order)
    original = compute_checksum(array)
    assert compute_checksum(array) == original
    array[17, 5] = 1
    assert compute_checksum(array) != original
