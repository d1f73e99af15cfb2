"""A thread pool that survives Ctrl-C.

`concurrent.futures` takes locks in Python code, and an interrupt there leaves them held for good.
The calls of a `SimpleQueue` are each one step, which an interrupt cannot split.
"""

import _thread
import contextlib
import signal
import threading
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any


class Job:
    """A call that a thread makes. Its outcome can be asked for once."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call
        self._outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run(self) -> None:
        try:
            self._outcome.put((self._call(), None))
        except BaseException as error:
            self._outcome.put((None, error))

    def result(self) -> Any:
        """Wait for what the call returns, or raise what it raised."""
        value, error = self._outcome.get()
        if error is not None:
            raise error
        return value


class Threads:
    """They end with `close`, when this is dropped, or when Python exits."""

    def __init__(self, count: int, name: str) -> None:
        self._waiting: SimpleQueue[Job | None] = SimpleQueue()
        started: list[threading.Thread] = []
        self.close = weakref.finalize(self, _end, self._waiting, started)
        for _ in range(count):
            # Python would wait for any other kind of thread before it tells them to end.
            thread = threading.Thread(target=_serve, args=[self._waiting], name=name, daemon=True)
            thread.start()
            started.append(thread)

    def submit(self, call: Callable[[], Any]) -> Job:
        self._waiting.put(job := Job(call))
        return job

    def cancel_waiting(self) -> None:
        _empty(self._waiting)


def call_aside(call: Callable[[], Any]) -> Any:
    """Make a call on a new thread, which no interrupt reaches. One only stops the wait for it."""
    job = Job(call)
    _thread.start_new_thread(_run_without_ctrl_c, (job,))
    return job.result()


def _run_without_ctrl_c(job: Job) -> None:
    """A terminal sends it to every process. Those that this thread starts inherit the mask."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    job.run()


def _serve(waiting: SimpleQueue[Job | None]) -> None:
    while job := waiting.get():
        job.run()
        del job  # It holds a batch.
    waiting.put(None)


def _end(waiting: SimpleQueue[Job | None], threads: list[threading.Thread]) -> None:
    """A thread that is still inside XLA when Python exits would abort the process."""
    _empty(waiting)
    waiting.put(None)
    for thread in {*threads} - {threading.current_thread()}:
        thread.join()


def _empty(waiting: SimpleQueue[Job | None]) -> None:
    with contextlib.suppress(Empty):
        while True:
            waiting.get_nowait()
