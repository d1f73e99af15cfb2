"""A Grain dataset that starts in a new epoch on each pass, and prepares its batches ahead."""

import contextlib
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import grain
import jax
import joblib

from mocax.data.feeding.batch import Batch
from mocax.data.feeding.streaming import Loaded, Stream

_MOST_THREADS = 8
# Fewer batches are prepared ahead if their windows would take more memory than this.
_MOST_BYTES_AHEAD = 2**30

# A batch, and whether it has been finished.
_Prepared = tuple[Loaded, bool]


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
    """

    _first_epoch: int
    _has_failed: bool
    _settings: Any

    def __init__(self, passes: Passes) -> None:
        super().__init__()
        self._passes, self._stream, self._reported = passes, passes.stream, -1
        # Each job, with the state of Grain's iterator from which it would be made again.
        self._ahead: deque[tuple[dict[str, Any], Future[_Prepared]]] = deque()
        self._num_threads = min(joblib.cpu_count(), _MOST_THREADS)
        self._num_ahead = 0
        self._pool = ThreadPoolExecutor(self._num_threads, "mocax-stream")
        self._ending = weakref.finalize(self, self._pool.shutdown, wait=False, cancel_futures=True)
        self._start_in(passes.first_epoch())

    def __next__(self) -> Batch:
        self._assert_not_closed()
        if _jax_settings() != self._settings:
            self._restart(self._first_epoch, self._position())
        # The first batch compiles on this thread, before several could do so at once.
        self._read_ahead(1, finish_with=False)
        if not self._ahead:
            raise StopIteration
        try:
            loaded, is_finished = self._ahead[0][1].result()
            batch = loaded.batch if is_finished else self._stream.finish(loaded)
        except Exception:
            # A caller who carries on gets this batch again, and does not skip it.
            self._restart(self._first_epoch, self._position())
            raise
        if not is_finished:
            size = sum(leaf.nbytes for leaf in jax.tree.leaves(loaded.batch))
            # One for each thread, and one that waits for whichever is free first.
            self._num_ahead = min(self._num_threads + 1, _MOST_BYTES_AHEAD // size)
        self._read_ahead(1 + self._num_ahead, self._stream.is_on_one_cpu and self._settings)
        self._ahead.popleft()
        if loaded.last_epoch != self._reported:
            self._report(loaded.last_epoch)
        return batch

    def get_state(self) -> dict[str, Any]:
        return {**self._position(), "first_epoch": self._first_epoch}

    def set_state(self, state: dict[str, Any]) -> None:
        state = dict(state)
        self._restart(state.pop("first_epoch", self._first_epoch), state)
        # A checkpoint taken after the last batch gives no more, and must still use its epoch up.
        self._report(self._first_epoch)

    def close(self) -> None:
        # Grain also calls this while Python exits, when the pool is stopped and its module is gone.
        if self._ending.alive:
            self._pool.shutdown(cancel_futures=True)
        self._ahead.clear()
        super().close()

    def _position(self) -> dict[str, Any]:
        return self._ahead[0][0] if self._ahead else self._parent.get_state()

    def _read_ahead(self, count: int, finish_with: Any) -> None:
        """An error waits until its batch is due, and nothing is read beyond it."""
        while len(self._ahead) < count and not self._has_failed:
            state = self._parent.get_state()
            try:
                job = self._pool.submit(_prepare, self._stream, next(self._parent), finish_with)
            except StopIteration:
                return
            except Exception as error:
                job, self._has_failed = Future(), True
                job.set_exception(error)
            self._ahead.append((state, job))

    def _report(self, epoch: int) -> None:
        self._reported = epoch
        self._passes.on_epoch(epoch)

    def _restart(self, epoch: int, state: dict[str, Any]) -> None:
        while self._ahead:
            self._ahead.pop()[1].cancel()
        self._parent.close()
        self._start_in(epoch)
        self._parent.set_state(state)

    def _start_in(self, epoch: int) -> None:
        self._first_epoch, self._has_failed, self._settings = epoch, False, _jax_settings()
        super().__init__(iter(self._stream.starting_in(epoch)))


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
