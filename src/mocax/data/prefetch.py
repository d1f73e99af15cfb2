"""A Grain dataset that starts in a new epoch on each pass, and prepares its batches ahead."""

import _thread
import contextlib
import functools
import signal
import threading
import weakref
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any, NamedTuple, NoReturn

import grain
import jax
import joblib

from mocax.data.batch import Batch
from mocax.data.forks import require_jax
from mocax.data.streaming import Loaded, Stream

# --- A thread pool that survives Ctrl-C.
#
# `concurrent.futures` takes locks in Python code, and an interrupt there leaves them held for good.
# The calls of a `SimpleQueue` are each one step, which an interrupt cannot split.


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


# --- The dataset and its iterator.

_MOST_THREADS = 8
# Fewer batches are prepared ahead if their windows would take more memory than this.
_MOST_BYTES_AHEAD = 2**30

# A batch, and whether it has been finished.
_Prepared = tuple[Loaded, bool]


class _Position(NamedTuple):
    """The epoch that a pass began in, and the state of Grain's iterator within the pass."""

    first_epoch: int
    state: dict[str, Any]


class Passes(grain.IterDataset[Batch]):
    """Grain's own datasets give the same elements on every pass.

    Args:
        stream: What to serve.
        first_epoch: Says in which epoch the next pass starts.
        on_epoch: Is told of each epoch when its first batch is handed out.
    """

    def __init__(
        self, stream: Stream, first_epoch: Callable[[], int], on_epoch: Callable[[int], None]
    ) -> None:
        super().__init__()
        self.stream, self.first_epoch, self.on_epoch = stream, first_epoch, on_epoch

    def __iter__(self) -> "_Pass":
        return _Pass(self)


class _Pass(grain.DatasetIterator[Batch]):
    """The caller's thread advances Grain's iterator, and so runs the user's transforms, in order.

    Other threads copy the windows of the next few batches. On a CPU they run the device steps too,
    since XLA runs the calls of one thread one after another, and each mostly on one core.

    An error or Ctrl-C may stop any call half-way. So only `_position` is relied on, which moves in
    one step as a batch is handed out, and the next call makes all the rest again from it.
    """

    _has_failed: bool
    _settings: Any

    def __init__(self, passes: Passes) -> None:
        super().__init__()
        self._passes, self._stream, self._reported = passes, passes.stream, -1
        # Each job, with the position that follows its batch.
        self._ahead: deque[tuple[Job, _Position]] = deque()
        self._num_threads, self._num_ahead = min(joblib.cpu_count(), _MOST_THREADS), 0
        self._threads, self._advancing = Threads(self._num_threads, "mocax-stream"), Lock()
        self._start_in(epoch := passes.first_epoch())
        self._position, self._is_in_step = _Position(epoch, self._parent.get_state()), True

    def __next__(self) -> Batch:
        self._assert_not_closed()
        require_jax()
        if not self._is_in_step or _jax_settings() != self._settings:
            self._restart(self._position)
        self._is_in_step = False
        # The first batch compiles on this thread, before several could do so at once.
        self._read_ahead(1, finish_with=False)
        if not self._ahead:
            self._is_in_step = True
            raise StopIteration
        batch, epoch, after = self._next_batch()
        self._report(epoch)
        # Python handles signals at calls and in loops, so there must be none from here on.
        self._position, self._is_in_step = after, True
        return batch

    # Grain would otherwise wrap it in one more call, at whose end an interrupt loses the batch.
    __next__.is_traceback_filtered = True  # type: ignore[attr-defined]

    def get_state(self) -> dict[str, Any]:
        return {**self._position.state, "first_epoch": self._position.first_epoch}

    def set_state(self, state: dict[str, Any]) -> None:
        state = dict(state)
        self._restart(_Position(state.pop("first_epoch", self._position.first_epoch), state))
        # A checkpoint taken after the last batch gives no more, and must still use its epoch up.
        self._reported = -1
        self._report(self._position.first_epoch)

    def close(self) -> None:
        self._threads.close()
        self._ahead.clear()
        super().close()

    def _next_batch(self) -> tuple[Batch, int, _Position]:
        job, after = self._ahead.popleft()
        loaded, is_finished = job.result()
        batch = loaded.batch if is_finished else self._stream.finish(loaded)
        if not is_finished:
            size = sum(leaf.nbytes for leaf in jax.tree.leaves(loaded.batch))
            # One for each thread, and one that waits for whichever is free first.
            self._num_ahead = min(self._num_threads + 1, _MOST_BYTES_AHEAD // size)
        self._read_ahead(self._num_ahead, self._stream.is_on_one_cpu and self._settings)
        return batch, loaded.last_epoch, after

    def _read_ahead(self, count: int, finish_with: Any) -> None:
        """An error waits until its batch is due, and nothing is read beyond it."""
        call: Callable[[], _Prepared]
        while len(self._ahead) < count and not self._has_failed:
            try:
                element, state = self._advance()
                call = functools.partial(_prepare, self._stream, element, finish_with)
                after = self._position._replace(state=state)
            except StopIteration:
                return
            except Exception as error:
                call, after = functools.partial(_fail, error), self._position
                self._has_failed = True
            self._ahead.append((self._threads.submit(call), after))

    def _advance(self) -> tuple[Any, dict[str, Any]]:
        """Grain's next element, and its state after that."""
        parent, advancing = self._parent, self._advancing

        def advance() -> tuple[Any, dict[str, Any]]:
            with advancing:
                return next(parent), parent.get_state()

        # Grain waits for its workers under locks, which an interrupt must not leave held.
        return call_aside(advance) if self._stream.num_workers else advance()

    def _report(self, epoch: int) -> None:
        if epoch != self._reported:
            self._passes.on_epoch(epoch)
            self._reported = epoch

    def _restart(self, position: _Position) -> None:
        self._is_in_step = False
        self._threads.cancel_waiting()
        self._ahead.clear()
        with self._advancing:
            self._parent.close()
        self._start_in(position.first_epoch)
        self._parent.set_state(position.state)
        self._position, self._is_in_step = position, True

    def _start_in(self, epoch: int) -> None:
        self._has_failed, self._settings = False, _jax_settings()
        super().__init__(iter(self._stream.starting_in(epoch)))


def _fail(error: Exception) -> NoReturn:
    raise error


def _prepare(stream: Stream, element: Any, finish_with: Any) -> _Prepared:
    """Load a batch, and finish it too if this thread's JAX settings are `finish_with`."""
    loaded = stream.load(element)
    if finish_with and finish_with == _jax_settings():
        # After an error the caller's thread tries, and raises with a traceback of its own.
        with contextlib.suppress(Exception):
            return loaded._replace(batch=jax.block_until_ready(stream.finish(loaded))), True
    return loaded, False


def _jax_settings() -> Any:
    """What `with jax.enable_x64()`, `jax.default_device()` and the like set for this thread."""
    return jax.config.values, jax.sharding.get_abstract_mesh()
