"""What a call takes and refuses, and DLPack in both directions, with NumPy and JAX."""

import os
import weakref
from pathlib import Path

import numpy as np
import pytest
import tegula

from support import eventually, run_python


def test_views_are_used_in_place() -> None:
    matrix = np.arange(24.0).reshape(4, 6)
    expected = matrix.copy()
    expected[:, :3] = matrix[:, 3:] + 1
    tegula.add(matrix[:, :3], matrix[:, 3:], np.broadcast_to(np.ones(1), (4, 3)))
    np.testing.assert_array_equal(matrix, expected)


def test_empty_arrays_work() -> None:
    c = np.full((2, 3), 7.0)
    tegula.matmul(c, np.ones((2, 0)), np.ones((0, 3)))
    assert not c.any()


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


class Unversioned:
    """An array of a library from before DLPack 1.0."""

    def __init__(self, array: np.ndarray, place: tuple[int, int] = (1, 0)) -> None:
        self.array, self.place = array, place

    def __dlpack__(self, stream: None = None) -> object:
        return self.array.__dlpack__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.place


REFUSALS = {
    "overlap": (lambda b, x: (b[32:96], b[:64], x), tegula.Error, "overlaps"),
    "overlap through a Tensor": (lambda b, x: (b[:64], tegula.from_dlpack(b[:64]), x), tegula.Error, "overlaps"),
    "self overlap": (lambda b, x: (np.lib.stride_tricks.as_strided(b, (64,), (0,)), x, x), tegula.Error, "itself"),
    "read-only": (lambda b, x: (read_only(b[:64]), x, x), tegula.Error, "add: z is read-only"),
    "read-only Tensor": (lambda b, x: (tegula.from_dlpack(read_only(b[:64])), x, x), tegula.Error, "z is read-only"),
    "maybe read-only": (lambda b, x: (Unversioned(b[:64]), x, x), tegula.Error, "add: z is read-only"),
    "shape": (lambda b, x: (b[:64], x[:60], x), tegula.Error, r"\[60\].*does not broadcast"),
    "negative stride": (lambda b, x: (b[:64], x, x[::-1]), tegula.Error, "add: y cannot be used.*stride of -1"),
    "rank": (lambda b, x: (b[:64], x.reshape([2] * 6 + [1]), x), tegula.Error, "add: x .*rank 7"),
    "alignment": (lambda b, x: (b[:64], np.ndarray(64, float, bytearray(520), 1), x), tegula.Error, "not aligned"),
    "unknown type": (lambda b, x: (b[:64], x.astype(complex), x), tegula.Error, "add: x .*none that Tegula has"),
    "unknown device": (lambda b, x: (b[:64], Unversioned(x, (10, 0)), x), tegula.Error, "add: x .*type 10"),
    "mixed types": (lambda b, x: (b[:64], x, x.astype("f")), TypeError, "add: y is float32, but must be float64"),
    "wrong type": (lambda b, x: (b[:64], x > 0, x), TypeError, "add: x is bool, but must be float16, .* or int64"),
    "list": (lambda b, x: (b[:64], [1.0], x), TypeError, "add: x is a list"),
    "None": (lambda b, x: (b[:64], None, x), TypeError, "add"),
    "byte order": (lambda b, x: (b[:64], x.astype(">f8"), x), BufferError, "byte order"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refused_call_writes_nothing_and_the_next_works(case: str) -> None:
    arguments, error, message = REFUSALS[case]
    b, x = np.full(128, 7.0), np.ones(64)
    with pytest.raises(error, match=message):
        tegula.add(*arguments(b, x))
    assert (b == 7).all()
    tegula.add(b[64:], b[:64], Unversioned(x))
    assert (b[64:] == 8).all()


def test_a_failed_check_is_raised_with_its_place() -> None:
    y, table = np.zeros((1, 4)), np.arange(8.0).reshape(2, 4)
    with pytest.raises(tegula.Error, match=r"embedding.hpp:\d+: .*past the table's last row"):
        tegula.embedding(y, table, np.array([2]))
    tegula.embedding(y, table, read_only(np.array([1])))
    np.testing.assert_array_equal(y, table[1:])


def test_a_call_does_not_keep_its_arrays() -> None:
    x = np.ones(4)
    watch = weakref.ref(x)
    tegula.add_to(np.ones(4), x)
    del x
    assert watch() is None


def test_an_imported_array_lives_as_long_as_any_consumer() -> None:
    x = np.arange(6.0).reshape(2, 3).copy()
    watch, address = weakref.ref(x), x.ctypes.data
    tensor = tegula.from_dlpack(x.T)
    assert (tensor.shape, tensor.strides, tensor.dtype, tensor.read_only) == ((3, 2), (1, 3), "float64", False)
    again = np.from_dlpack(tensor)
    unused = [tensor.__dlpack__(), tensor.__dlpack__(max_version=(1, 0))]
    assert '"dltensor"' in repr(unused[0]) and '"dltensor_versioned"' in repr(unused[1])
    del x, tensor
    assert again.ctypes.data == address and again.flags.writeable and again[2, 1] == 5
    del again
    assert watch() is not None
    del unused
    assert eventually(lambda: watch() is None)


def test_an_export_stays_read_only() -> None:
    tensor = tegula.from_dlpack(read_only(np.ones(4)))
    assert not np.from_dlpack(tensor).flags.writeable
    for request in [{}, {"max_version": (1, 0), "copy": True}, {"max_version": (1, 0), "dl_device": (2, 0)}]:
        with pytest.raises(BufferError):
            tensor.__dlpack__(**request)


@pytest.mark.parametrize("name", ["cpu", "check"])
def test_a_tensor_chooses_the_back_end_of_its_call(name: str) -> None:
    z = tegula.zeros((2,), "int32", name)
    tegula.add_to(z, np.array([1, 2], np.int32))
    assert (repr(z), str(z)) == (f"<tegula.Tensor int32[2] on {name}>", "[1 2]")


@pytest.mark.parametrize(
    "arguments, message",
    [
        (((2,), "f32"), "not an element type"),
        (((2,), "int8", "tpu"), "not a device"),
        (((-1,),), "not a count"),
        (((2**40, 2**40),), r"2\^56"),
        (((1,) * 7,), "6"),
    ],
)
def test_a_bad_tensor_is_refused(arguments: tuple[object, ...], message: str) -> None:
    with pytest.raises(tegula.Error, match=message):
        tegula.empty(*arguments)


def test_threads_may_make_their_first_calls_at_once() -> None:
    code = """
import threading, numpy as np, tegula
totals, one, start = np.zeros((4, 8)), np.ones(8), threading.Barrier(4)
def count(total):
    start.wait()
    for _ in range(20):
        tegula.add_to(tegula.from_dlpack(total), one)
threads = [threading.Thread(target=count, args=(total,)) for total in totals]
for step in (threading.Thread.start, threading.Thread.join):
    for thread in threads:
        step(thread)
print((totals == 20).all())
"""
    assert run_python(code).stdout == "True\n"


def test_a_forked_child_can_call_and_both_exit_cleanly() -> None:
    code = """
import os, numpy, tegula
z, one = numpy.zeros(1 << 20), tegula.from_dlpack(numpy.ones(1))
tegula.add_to(z, one)
child = os.fork()
for _ in range(5):
    tegula.add_to(z, one)
assert (z == 6).all() and (child == 0 or os.waitpid(child, 0)[1] == 0)
"""
    result = run_python(code, env=os.environ | {"TEGULA_DEVICE": "cpu", "PYTHONWARNINGS": "ignore"})
    assert (result.returncode, result.stderr) == (0, "")


def test_ctrl_c_ends_a_compilation(tmp_path: Path) -> None:
    compiler, temporaries = tmp_path / "compiler", tmp_path / "temporaries"
    compiler.write_text("#!/bin/sh\nkill -INT $PPID\nsleep 1000\n")
    compiler.chmod(0o700)
    temporaries.mkdir()
    code = """
import signal, numpy, tegula
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    tegula.add_to(numpy.ones(1), numpy.ones(1))
except KeyboardInterrupt:
    print("interrupted")
"""
    settings = {"TEGULA_DEVICE": "cpu", "TEGULA_CXX": str(compiler), "TMPDIR": str(temporaries)}
    assert run_python(code, env=os.environ | settings).stdout == "interrupted\n"
    assert list(temporaries.iterdir()) == []


def test_a_wrong_device_setting_is_refused() -> None:
    code = "import numpy, tegula; tegula.add_to(numpy.ones(1), numpy.ones(1))"
    assert 'TEGULA_DEVICE: "gpu" is not a device' in run_python(code, env=os.environ | {"TEGULA_DEVICE": "gpu"}).stderr


def test_jax_arrays_are_inputs_only(device: str) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.arange(64, dtype=np.float32), jax.devices(device)[0])
    y = tegula.empty(x.shape, "float32", device)
    tegula.add(y, x * 2, x)
    with pytest.raises(tegula.Error, match="add: z is read-only"):
        tegula.add(x, y, y)
    result = jax.numpy.from_dlpack(y)
    del y
    assert result.devices() == x.devices()
    np.testing.assert_array_equal(result, np.arange(64) * 3)
