"""Collectives on NumPy arrays and on DLPack, against NumPy's own results."""

import os
import threading
import unittest

import tutti

try:
    import numpy as np
except ModuleNotFoundError:
    np = None

os.environ["NCCL_SOCKET_IFNAME"] = "lo"
RANKS = 3
POISON = 111


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def expected_outputs(name, inputs, root):
    """For each rank, or None where it has no output."""
    ranks = len(inputs)
    total = inputs.sum(axis=0, dtype=inputs.dtype) if name in ("all_reduce", "reduce", "reduce_scatter") else None
    return {
        "all_reduce": lambda: [total] * ranks,
        "reduce": lambda: [total if rank == root else None for rank in range(ranks)],
        "broadcast": lambda: [inputs[root]] * ranks,
        "all_gather": lambda: [inputs.ravel()] * ranks,
        "reduce_scatter": lambda: np.split(total, ranks),
        "all_to_all": lambda: list(inputs.reshape(ranks, ranks, -1).transpose(1, 0, 2).reshape(ranks, -1)),
        "gather": lambda: [inputs.ravel() if rank == root else None for rank in range(ranks)],
        "scatter": lambda: np.split(inputs[root], ranks),
    }[name]()


def check_collective(name, ranks, dtype="int32", wrap=lambda array: array, root=0, **options):
    inputs = np.random.default_rng(1).integers(30, size=(ranks, ranks * 701)).astype(dtype)
    expected = expected_outputs(name, inputs, root)
    outputs = [None if each is None else np.full(each.shape, POISON).astype(dtype) for each in expected]
    options |= {"root": root} if tutti.schedule.COLLECTIVES[name].has_root else {}

    def call(comm):
        output = outputs[comm.rank]
        getattr(comm, name)(wrap(inputs[comm.rank]), None if output is None else wrap(output), **options)

    tutti.run(ranks, call)
    np.testing.assert_equal(outputs, list(expected))


@unittest.skipIf(np is None, "needs NumPy")
class Arrays(unittest.TestCase):
    def test_each_collective_gives_what_numpy_does(self):
        for name in tutti.schedule.COLLECTIVES:
            for dtype, wrap in (("float32", lambda array: array), ("int64", OnlyDlpack), ("complex64", OnlyDlpack)):
                with self.subTest(name, dtype=dtype):
                    check_collective(name, RANKS, dtype, wrap, root=RANKS - 1)

    def test_any_type_can_be_moved(self):
        for dtype in ("bool", "int16", ">i4", "S3"):
            check_collective("all_gather", 2, dtype)

    def test_operators_work_in_place(self):
        inputs = np.random.default_rng(2).integers(1, 9, size=(4, 5, 7)).astype("float16")
        for op, reference in {"sum": np.sum, "max": np.max, "min": np.min, "avg": np.mean}.items():
            arrays = inputs.copy()
            tutti.run(4, lambda comm, op=op, arrays=arrays: comm.all_reduce(arrays[comm.rank], op=op))
            np.testing.assert_equal(arrays, [reference(inputs, axis=0)] * 4)

    def test_a_group_keeps_its_temporary_arrays_alive(self):
        def shift(comm):
            received = np.full(100_000, POISON)
            with tutti.group():
                comm.send(np.full(100_000, comm.rank), (comm.rank + 1) % comm.size)
                comm.recv(received, (comm.rank - 1) % comm.size)
                np.full(100_000, -1)
            return set(received)

        self.assertEqual(tutti.run(RANKS, shift), [{2}, {0}, {1}])

    def test_a_split_has_its_own_ranks_and_settings(self):
        def halves(comm):
            with comm.split(comm.rank % 2, -comm.rank, {"NCCL_ALGO": "Tree"}) as half:
                half.all_gather(np.array([comm.rank]), members := np.full(2, POISON))
            return members.tolist()

        self.assertEqual(tutti.run(4, halves), [[2, 0], [3, 1]] * 2)

    def test_numpys_integers_serve_as_ranks_and_a_float_is_refused(self):
        def job(comm):
            with self.assertRaisesRegex(TypeError, "root is 1.0, and must be an integer"):
                comm.broadcast(np.zeros(1), root=1.0)
            with comm.split(np.int64(0), np.int32(-comm.rank)) as reverse:
                return reverse.rank

        self.assertEqual(tutti.run(3, job), [2, 1, 0])

    def test_a_bad_buffer_is_refused_before_the_call_is_issued(self):
        frozen, good = np.ones(4), np.ones(4)
        frozen.flags.writeable = False

        def misuse(comm):
            for error, cause, method, *arguments in (
                (ValueError, "not contiguous", comm.all_reduce, np.ones(8)[::2]),
                (ValueError, "not contiguous", comm.all_reduce, OnlyDlpack(np.ones((2, 3)).T)),
                (ValueError, "read-only", comm.all_reduce, good, frozen),
                (ValueError, "read-only", comm.recv, frozen, 1),
                (ValueError, "recv has 5 elements, and all_gather of 4 needs 8", comm.all_gather, good, np.ones(5)),
                (ValueError, "cannot share equally", comm.reduce_scatter, np.ones(3), np.ones(1)),
                (ValueError, "overlap", comm.all_reduce, good[:3], good[1:]),
                (ValueError, "overlap", comm.all_to_all, good, good),
                (TypeError, "float64, and recv int32", comm.all_reduce, good, np.ones(4, "int32")),
                (TypeError, "no sum of int16", comm.all_reduce, np.ones(4, "int16")),
                (TypeError, "Python objects", comm.broadcast, np.array([{}])),
                (TypeError, "is a list", comm.all_reduce, [1, 2]),
                (TypeError, "scalar", comm.all_reduce, np.float32(1), np.ones(1, "float32")),
                (tutti.Error, "peer", comm.send, good, 7),
            ):
                with self.assertRaisesRegex(error, cause):
                    method(*arguments)

        def call(comm):
            if comm.rank == 0:
                misuse(comm)
            comm.all_reduce(frozen, total := np.zeros(4))
            return total.tolist()

        self.assertEqual(tutti.run(2, call), [[2] * 4] * 2)

    def test_a_mismatch_is_an_exception_with_the_librarys_sentence(self):
        with self.assertRaisesRegex(tutti.Error, "differs in its count: rank 0 .* called AllReduce with count 10"):
            tutti.run(2, lambda comm: comm.all_reduce(np.ones(10 + comm.rank)))

    def test_one_ranks_exception_ends_the_others(self):
        with self.assertRaises(ZeroDivisionError):
            tutti.run(RANKS, lambda comm: comm.all_reduce(np.ones(1) * (1 / comm.rank)))

    def test_one_ranks_exception_ends_the_calls_of_a_split_too(self):
        errors = []

        def job(comm):
            part = comm.split(0)
            comm.all_reduce(np.ones(1))
            try:
                part.all_reduce(np.ones(1) * (1 / comm.rank))
            except (tutti.Error, ValueError) as error:
                errors.append(str(error))

        with self.assertRaises(ZeroDivisionError):
            tutti.run(2, job, {"TUTTI_TIMEOUT": 20})
        self.assertNotIn("Timed out", "".join(errors))

    def test_other_threads_run_while_a_call_waits(self):
        is_calling = threading.Event()

        def call(comm):
            if comm.rank == 0:
                is_calling.set()
            else:
                is_calling.wait()
                sum(range(1_000_000))
            comm.all_reduce(array := np.ones(1))
            return array[0]

        self.assertEqual(tutti.run(2, call, {"TUTTI_TIMEOUT": 20}), [2, 2])
