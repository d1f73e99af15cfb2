"""The data and the classifier of `evidence.py`."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from training import STEPS_PER_CALL, dense, in_batches, new_layers, train

import mocax

RIG = mocax.ready_skeleton("kinect20")
PARENTS = np.maximum(RIG.parents, 0)
FRAMES, BATCH, WIDTH, CLASSES = 32, 32, 96, 20
DROPOUT, SMOOTHING = 0.3, 0.1
# The sum of an adult's 19 bones, in metres. Every clip is scaled to it.
BODY_SIZE = 4.0
ALIGNMENTS = {
    "camera": [],
    "canonicalize": [mocax.canonicalize],
    "pre_normalize_3d": [mocax.recipes.pre_normalize_3d],
}


class Clips(NamedTuple):
    """A batch of clips with their class numbers, and the view or the subject of each."""

    motion: mocax.MotionArrays
    labels: np.ndarray
    groups: np.ndarray

    def take(self, rows: np.ndarray) -> "Clips":
        return jax.tree.map(lambda x: x[rows], self)

    def aligned(self, alignment: str) -> "Clips":
        steps = mocax.AugmentationPipeline(ALIGNMENTS[alignment])
        return self._replace(motion=jax.device_get(steps.batch(self.motion, key=jax.random.key(0))))


@dataclasses.dataclass(frozen=True)
class Model:
    """What may be chosen about a classifier.

    Attributes:
        alignment: One of `ALIGNMENTS`, which every clip goes through before anything else.
        inputs: Words among "pose", "velocity", "bones" and "offset" (from the clip's mean pose).
        pooling: Whether the "last" layer is pooled over time, or "all" three.
    """

    alignment: str = "camera"
    inputs: str = "pose velocity"
    pooling: str = "last"


def read_clips(file: Path, group: str) -> Clips:
    """Frames with a lost joint are dropped, and so is a clip that has no others."""
    with np.load(file) as data:
        takes = np.split(data["points"] / 1000, np.cumsum(data["lengths"])[:-1])
        labels, groups = np.unique(data["label"], return_inverse=True)[1], data[group]
    takes = [points[points.any(axis=2).all(axis=1)] for points in takes]
    rows = np.flatnonzero([len(points) for points in takes])
    return Clips(mocax.stack([_as_clip(takes[row]) for row in rows]), labels[rows], groups[rows])


def accuracy(
    model: Model, pipeline: Any, steps: int, seed: int, training: Clips, held_out: Clips
) -> float:
    """Train on clips that are aligned already, and return the percentage right of `held_out`."""
    network, (key, first_key) = _Network(model.inputs, model.pooling), _keys(seed)
    # The inputs are standardised as training shows them, so with the augmentation.
    sample = _draw(training, pipeline, np.random.default_rng(seed), first_key)
    moments = _moments(network, sample[0])
    calls = _calls(network, training, pipeline, steps, seed, key)
    layers = train(network, _new_layers(network, first_key), moments, calls, steps)
    guesses = _guess(network, layers, moments, held_out.motion.joint_pos)
    return 100 * float(np.mean(np.asarray(guesses) == held_out.labels))


@dataclasses.dataclass(frozen=True)
class _Network:
    """A layer on each pose, two that each merge pairs of poses, and a linear head. It is a loss."""

    inputs: str
    pooling: str

    def streams(self, points: jax.Array) -> jax.Array:
        """(B, FRAMES / 2, streams, 60). None depends on where in the room the clip lies."""
        poses = (points[:, ::2] + points[:, 1::2]) / 2
        streams = {
            "pose": poses - poses[:, :, :1],
            "velocity": jnp.gradient(poses, axis=1),
            "bones": poses - poses[:, :, PARENTS],
            "offset": poses - poses.mean(axis=1, keepdims=True),
        }
        return jax.lax.collapse(jnp.stack([streams[x] for x in self.inputs.split()], axis=2), 3)

    def pooled(self, layers: Any, moments: Any, points: jax.Array) -> jax.Array:
        x, outputs = jax.lax.collapse((self.streams(points) - moments[0]) / moments[1], 2), []
        for weights, bias in layers[:-1]:
            x = jax.nn.relu(dense((weights, bias), x.reshape(len(x), -1, len(weights))))
            outputs += [x.mean(axis=1), x.max(axis=1)]
        return jax.nn.standardize(jnp.concatenate(outputs[-len(layers[-1][0]) // WIDTH :], axis=1))

    @property
    def pooled_size(self) -> int:
        return {"last": 2, "all": 6}[self.pooling] * WIDTH

    def __call__(self, layers: Any, moments: Any, batch: Any) -> jax.Array:
        points, labels, is_kept = batch
        pooled = jnp.where(is_kept, self.pooled(layers, moments, points) / (1 - DROPOUT), 0)
        targets = optax.smooth_labels(jax.nn.one_hot(labels, CLASSES), SMOOTHING)
        return optax.softmax_cross_entropy(dense(layers[-1], pooled), targets).mean()


def _as_clip(points: np.ndarray) -> mocax.MotionArrays:
    size = np.median(np.linalg.norm(points - points[:, PARENTS], axis=2).sum(axis=1))
    points = mocax.standardize_length(points * BODY_SIZE / size, FRAMES, "resample")
    return mocax.from_keypoints(points, RIG, up_axis="+y")


def _keys(seed: int) -> jax.Array:
    return jax.random.split(jax.random.key(seed))


def _draw(clips: Clips, pipeline: Any, random: np.random.Generator, key: jax.Array) -> Any:
    batch = clips.take(random.integers(len(clips.labels), size=STEPS_PER_CALL * BATCH))
    motion = batch.motion if pipeline is None else pipeline.batch(batch.motion, key=key)
    return motion.joint_pos, batch.labels


def _calls(
    network: _Network, clips: Clips, pipeline: Any, steps: int, seed: int, key: jax.Array
) -> Iterator[Any]:
    random = np.random.default_rng(seed)
    for call in range(steps // STEPS_PER_CALL):
        points, labels = _draw(clips, pipeline, random, jax.random.fold_in(key, call))
        is_kept = random.random((len(labels), network.pooled_size), np.float32) >= DROPOUT
        yield in_batches((points, labels, is_kept))


@functools.partial(jax.jit, static_argnames="network")
def _new_layers(network: _Network, key: jax.Array) -> Any:
    first = 3 * RIG.num_joints * len(network.inputs.split()), WIDTH
    return new_layers(key, [first, *[(2 * WIDTH, WIDTH)] * 2, (network.pooled_size, CLASSES)])


@functools.partial(jax.jit, static_argnames="network")
def _moments(network: _Network, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each input's mean, and one spread for each stream."""
    streams = network.streams(points)
    mean = streams.mean(axis=(0, 1), keepdims=True)
    return mean, (streams - mean).std(axis=(0, 1, 3), keepdims=True)


@functools.partial(jax.jit, static_argnames="network")
def _guess(network: _Network, layers: Any, moments: Any, points: jax.Array) -> jax.Array:
    return dense(layers[-1], network.pooled(layers, moments, points)).argmax(axis=1)
