"""The two classifiers of `evidence.py`. Each is the same for every benchmark."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from action_data import Clips
from training import STEPS_PER_CALL, dense, in_batches, new_layers, train

import mocax

BATCH, DROPOUT, SMOOTHING = 32, 0.3, 0.1


@dataclasses.dataclass(frozen=True)
class Temporal:
    """A layer on each pose, two that each merge pairs of poses, and a linear head. It is a loss."""

    parents: tuple[int, ...]
    classes: int
    width: int = 96

    def new_layers(self, key: jax.Array, inputs: int) -> Any:
        """For that many `inputs` of each joint."""
        first, head = (inputs * len(self.parents), self.width), (self.pooled_size, self.classes)
        return new_layers(key, [first, *[(2 * self.width, self.width)] * 2, head])

    @property
    def pooled_size(self) -> int:
        return 2 * self.width

    def pooled(self, layers: Any, x: jax.Array) -> jax.Array:
        x = jax.lax.collapse(x, 2)
        for weights, bias in layers[:-1]:
            x = jax.nn.relu(dense((weights, bias), x.reshape(len(x), -1, len(weights))))
        return jax.nn.standardize(jnp.concatenate([x.mean(axis=1), x.max(axis=1)], axis=1))

    def __call__(self, layers: Any, moments: Any, batch: Any) -> jax.Array:
        streams, labels, is_kept = batch
        pooled = self.pooled(layers, (streams - moments[0]) / moments[1])
        logits = dense(layers[-1], jnp.where(is_kept, pooled / (1 - DROPOUT), 0))
        targets = optax.smooth_labels(jax.nn.one_hot(labels, self.classes), SMOOTHING)
        return optax.softmax_cross_entropy(logits, targets).mean()


@dataclasses.dataclass(frozen=True)
class Graph(Temporal):
    """Three blocks, which each mix joints along a learned graph and merge pairs of poses."""

    def new_layers(self, key: jax.Array, inputs: int) -> Any:
        joints, widths = len(self.parents), [self.width // 3, self.width // 2, self.width]
        edges = np.eye(joints)[[0, *self.parents[1:]]]
        edges = (edges + edges.T) / (edges + edges.T).sum(axis=1, keepdims=True)
        shapes = [(inputs, widths[0])]
        for narrow, wide in itertools.pairwise([*widths, self.width]):
            shapes += [(2 * narrow, narrow), (2 * narrow, wide)]
        own, key = jax.random.split(key)
        names = 0.5 * jax.random.normal(own, (joints, 1, 1, widths[0]))
        layers = new_layers(key, [*shapes, (self.pooled_size, self.classes)])
        return [names, [jnp.float32(edges - np.eye(joints))] * 3, *layers]

    def pooled(self, layers: Any, x: jax.Array) -> jax.Array:
        names, graphs, first, *blocks, _ = layers
        x = jax.nn.relu(dense(first, jax.lax.collapse(x, 2, 4).transpose(3, 0, 1, 2)) + names)
        for graph, mixing, merging in zip(graphs, blocks[::2], blocks[1::2], strict=True):
            around = (graph @ jax.lax.collapse(x, 1)).reshape(x.shape)
            x = x + jax.nn.relu(dense(mixing, jnp.concatenate([x, around], axis=3)))
            x = jax.nn.relu(dense(merging, x.reshape(*x.shape[:2], -1, 2 * x.shape[3])))
        return jax.nn.standardize(
            jnp.concatenate([x.mean(axis=(0, 2)), x.max(axis=(0, 2))], axis=1)
        )


@jax.jit
def streams_of(clips: mocax.MotionArrays) -> jax.Array:
    """(B, F / 2, 3, C, J) poses, velocities and bones. None depends on a clip's place or size."""
    return mocax.map_batch(_streams, clips)


def _streams(clip: mocax.MotionArrays) -> jax.Array:
    points, parents = clip.joint_pos.transpose(0, 2, 1), np.maximum(clip.skeleton.parents, 0)
    seen = jnp.ones_like(points[:, :1])
    if "confidence" in clip.tracks:
        seen = (clip.track("confidence")[:, None] > 0).astype(points.dtype)
    points, seen = (points[::2] + points[1::2]) / 2, seen[::2] * seen[1::2]
    middle = (points * seen).sum(axis=2, keepdims=True) / jnp.maximum(seen.sum(2, keepdims=True), 1)
    poses = (points - middle) * seen
    size = jnp.sqrt((poses**2).sum() / jnp.maximum(seen.sum(), 1) + 1e-12)
    steps = jnp.diff(points, axis=0, prepend=points[:1]) * seen * jnp.roll(seen, 1, axis=0)
    bones = (points - points[..., parents]) * seen * seen[..., parents]
    return jnp.stack([poses, steps, bones], axis=1) / size


def accuracy(
    kind: type[Temporal],
    pipeline: Any,
    steps: int,
    seed: int,
    training: Clips,
    held_out: Clips,
    views: int = 0,
) -> float:
    """Train a network, and return the percentage of `held_out` that it gets right.

    The probabilities are averaged over each clip itself and that many augmented `views` of it.
    """
    classes = int(max(training.labels.max(), held_out.labels.max())) + 1
    network, key = kind(training.motion.skeleton.parents, classes), jax.random.key(seed)
    calls = _calls(network, training, pipeline, steps, seed)
    # The inputs are standardised as training shows them, so with the augmentation.
    sample = next(calls)[0]
    moments = _moments(sample)
    layers = _new_layers(network, key, sample.shape[3] * sample.shape[4])
    layers = train(network, layers, moments, calls, steps)
    keys = jax.random.split(key, views if pipeline else 0)
    shown = [held_out.motion, *(pipeline.batch(held_out.motion, key=x) for x in keys)]
    guesses = sum(_chances(network, layers, moments, streams_of(x)) for x in shown).argmax(axis=1)
    return 100 * float(np.mean(np.asarray(guesses) == held_out.labels))


def _calls(network: Temporal, clips: Clips, pipeline: Any, steps: int, seed: int) -> Iterator[Any]:
    random = np.random.default_rng(seed)
    for call in range(1 + steps // STEPS_PER_CALL):
        rows = random.integers(len(clips.labels), size=STEPS_PER_CALL * BATCH)
        motion = jax.tree.map(lambda x, rows=rows: x[rows], clips.motion)
        if pipeline is not None:
            motion = pipeline.batch(motion, key=jax.random.key(10_000 * (seed + 1) + call))
        is_kept = random.random((len(rows), network.pooled_size), np.float32) >= DROPOUT
        yield in_batches((streams_of(motion), clips.labels[rows], is_kept))


@functools.partial(jax.jit, static_argnames=("network", "inputs"))
def _new_layers(network: Temporal, key: jax.Array, inputs: int) -> Any:
    return network.new_layers(key, inputs)


@jax.jit
def _moments(batches: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each input's mean, and one spread for each stream."""
    streams = jax.lax.collapse(batches, 0, 2)
    mean = streams.mean(axis=(0, 1), keepdims=True)
    return mean, (streams - mean).std(axis=(0, 1, 3, 4), keepdims=True)


@functools.partial(jax.jit, static_argnames="network")
def _chances(network: Temporal, layers: Any, moments: Any, streams: jax.Array) -> jax.Array:
    pooled = network.pooled(layers, (streams - moments[0]) / moments[1])
    return jax.nn.softmax(dense(layers[-1], pooled))
