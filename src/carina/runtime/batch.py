"""Runs many samples through one model, in order and in bounded memory, on several cores where that pays."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final, NamedTuple

from carina.errors import CarinaError
from carina.numerics.types import Array
from carina.runtime.interpreter import Interpreter

_WORTH_PROCESSES_SECONDS: Final = 1.0  # Each has to start Python and prepare the model.
_CHUNK_SECONDS: Final = 0.05
_CHUNK_BYTES: Final = 1 << 22
_BLAS_THREAD_SETTINGS: Final = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Task(NamedTuple):
    """What to do with each sample."""

    interpreter: Interpreter
    reset: bool = False
    dequantise: bool = False
    tensors: tuple[str, ...] = ()  # Given after the outputs.

    def run(self, inputs: list[Array]) -> list[Array]:
        if self.reset:
            self.interpreter.reset()
        if not self.tensors:
            return self.interpreter.run(*inputs, dequantise=self.dequantise)
        names = [*self.interpreter.output_names, *self.tensors]
        found = self.interpreter.trace(*inputs, tensors=names, dequantise=self.dequantise)
        return [found[name] for name in names]


_worker_task: Task  # Set only in a worker process.


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(task: Task, samples: Iterable[list[Array]], count: int, jobs: int) -> Iterator[list[Array]]:
    """State that carries over from one sample to the next keeps the work in this process."""
    remaining, seconds, size_bytes = iter(samples), 0.0, 1
    for inputs in islice(remaining, 2):  # The first run includes preparation, so the second sets the pace.
        start = time.perf_counter()
        outputs = task.run(inputs)
        seconds, size_bytes = time.perf_counter() - start, sum(x.nbytes for x in inputs + outputs) + 1
        yield outputs
    independent = task.reset or not task.interpreter.is_stateful
    if jobs > 1 and independent and seconds * (count - 2) > _WORTH_PROCESSES_SECONDS:
        chunk = max(1, min(int(_CHUNK_SECONDS / seconds), _CHUNK_BYTES // size_bytes))
        yield from _in_processes(task, iter(lambda: list(islice(remaining, chunk)), []), min(jobs, count - 2))
    else:
        yield from map(task.run, remaining)


def _in_processes(task: Task, chunks: Iterator[list[list[Array]]], jobs: int) -> Iterator[list[Array]]:
    # Imported here, as they are slow to load.
    from concurrent.futures import Future, ProcessPoolExecutor
    from concurrent.futures.process import BrokenProcessPool
    from multiprocessing import get_context

    # A worker inherits these. Without them each would start a BLAS thread for every core.
    added = [name for name in _BLAS_THREAD_SETTINGS if name not in os.environ]
    os.environ.update(dict.fromkeys(added, "1"))
    pool = ProcessPoolExecutor(jobs, get_context("spawn"), _start_worker, (task,))
    pending: deque[Future[list[list[Array]]]] = deque()
    try:
        for chunk in chunks:
            pending.append(pool.submit(_run_chunk, chunk))
            if len(pending) > 2 * jobs:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except BrokenProcessPool:
        raise CarinaError("a worker process was stopped", help="if memory ran out, lower --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)
        for name in added:
            del os.environ[name]


def _start_worker(task: Task) -> None:
    import signal

    global _worker_task
    _worker_task = task
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports an interrupt, and stops the workers.


def _run_chunk(chunk: list[list[Array]]) -> list[list[Array]]:
    return [_worker_task.run(inputs) for inputs in chunk]
