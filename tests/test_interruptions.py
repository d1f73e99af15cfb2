"""Ctrl-C at any moment, and workers that are forked from a process that has used JAX."""

import itertools
import multiprocessing
import os
import signal
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pybvh_ml
import pytest
from corpora import labelled

import mocax

Dataset = mocax.MotionDataset
PATHS = [mocax.MotionArrays(root_pos=np.full((5, 3), i, np.float32)) for i in range(8)]
REVERSE = mocax.AugmentationPipeline([mocax.reverse_time])

needs_posix = pytest.mark.skipif(os.name != "posix", reason="it needs fork and process signals")


def interrupted(iterator, moment):
    """The next element in a list, or None if Ctrl-C came first.

    It comes at that one of the moments at which Python handles signals: where a function starts,
    and where a built-in one has returned.
    """
    here, moments = sys._getframe(), itertools.count()

    def on_event(frame, event, _):
        if event in ("call", "c_return") and frame is not here and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(on_event)
    try:
        return [next(iterator)]
    except KeyboardInterrupt:
        return None
    finally:
        sys.setprofile(None)


def with_every_interruption(iterator, step=1):
    """The next element, with the interrupt one step later each time, until a call gets through."""
    assert interrupted(iterator, 0) is None
    tries = (interrupted(iterator, moment) for moment in itertools.count(step, step))
    return next(filter(None, tries))[0]


# Python drops an interrupt that comes while it runs a finaliser, and only reports it.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_stream_carries_on_with_the_batch_that_was_interrupted():
    dataset = Dataset.from_clips(PATHS)
    stream = dataset.stream(2, 5, num_epochs=None, epoch=0)
    batches, expected = iter(stream), iter(stream)
    for moment in itertools.count():
        result = interrupted(batches, moment)
        if result is None:
            assert batches.get_state() == expected.get_state()
        assert (result[0] if result else next(batches)) == next(expected)
        if result and moment > 100:
            break
    # Each of these interrupts comes while the one before is being recovered from.
    assert interrupted(batches, 30) is None
    assert with_every_interruption(batches) == next(expected)


def test_a_loop_over_samples_carries_on_with_the_one_that_was_interrupted():
    samples = iter(Dataset.from_clips(PATHS))
    assert [with_every_interruption(samples, 3).index for _ in range(3)] == [0, 1, 2]
    assert [sample.index for sample in samples] == [3, 4, 5, 6, 7]


def signal_itself(sample):
    if multiprocessing.parent_process() is not None:
        os.kill(os.getpid(), signal.SIGINT)
    return sample


@needs_posix
@pytest.mark.exhaustive
def test_workers_outlive_the_ctrl_c_that_a_terminal_sends_them():
    stream = Dataset.from_clips(PATHS).transform(signal_itself)
    batches = iter(stream.stream(1, 5, shuffle=False, num_workers=1))
    first = next(batches)
    assert interrupted(batches, 25) is None
    assert [int(batch.index[0]) for batch in (first, *batches)] == list(range(8))


def in_forks(*calls):
    """What each call returns or raises, each in a fork of this process. All run at once."""
    jnp.ones(3).block_until_ready()
    context, outcomes, running = multiprocessing.get_context("fork"), [], []

    def run(call, pipe):
        try:
            pipe.send(call())
        except Exception as error:
            pipe.send(repr(error))

    for call in calls:
        ours, theirs = context.Pipe()
        process = context.Process(target=run, args=(call, theirs))
        with warnings.catch_warnings(action="ignore"):
            process.start()
        running.append((process, ours))
    for process, pipe in running:
        outcomes.append(pipe.recv() if pipe.poll(60) else "it hangs")
        process.kill()
        process.join()
    return outcomes


@needs_posix
def test_a_forked_worker_raises_at_once_if_it_needs_jax(folder):
    dataset, key = labelled(folder), jax.random.key(0)
    begun, batch = iter(dataset.stream(2, 8)), dataset.collate([dataset[0]])
    next(begun)
    for outcome in in_forks(
        lambda: dataset.transform(REVERSE)[0],
        lambda: dataset.transform(mocax.FeatureSpec(["joint_rot"]))[0],
        lambda: dataset.transform("motion", mocax.mirror)[0],
        lambda: dataset.transform("label", lambda x, key: x)[0],
        lambda: dataset.transform("label", lambda _: np.array(jax.random.normal(key, [9])))[0],
        lambda: dataset.transform("motion", lambda x: np.array(jax.device_put(x.root_pos)))[0],
        lambda: batch.augment(REVERSE, key=key),
        lambda: next(begun),
        dataset.resident,
    ):
        assert "multiprocessing_context='spawn'" in outcome


@needs_posix
def test_forked_workers_serve_what_needs_only_numpy(folder, tmp_path):
    pybvh_ml.preprocess_directory(folder, tmp_path / "peer.npz")
    datasets = [
        labelled(folder).windows(8).transform("motion", mocax.forward_kinematics, "points"),
        Dataset.from_preprocessed(mocax.preprocess_directory(folder, tmp_path / "own.npz")),
        Dataset.from_preprocessed(tmp_path / "peer.npz"),
    ]

    def batches():
        return [x.collate([x[i] for i in range(len(x))]) for x in datasets * 10][-3:]

    assert in_forks(batches, batches) == [batches()] * 2
