"""What `mocax check` and the benchmarks time: typical pipelines, and a small training step."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array
from mocax.data.normalizer import Normalizer
from mocax.features.spec import FeatureSpec
from mocax.kinematics.positions import forward_kinematics
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import map_batch, stack
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.retargeting.fit import fit_rotations
from mocax.retargeting.retargeter import Retargeter
from mocax.skeleton.ready import ready_skeleton

MODEL_STREAMS = ("root_pos", "joint_rot", "joint_pos", "joint_vel")


class Job(NamedTuple):
    """`run(batch, key=)` is a pure function, and `batch` is on the host."""

    name: str
    run: Callable[..., Any]
    batch: Any


def pipeline_jobs(windows: Sequence[MotionArrays], frames: int) -> Iterator[Job]:
    """The `windows` have both rotations and positions, and at most `frames` frames."""
    both = stack(windows, frames)
    rotations = both.replace(joint_pos=None)
    white, smooth = (standard(both, frames, correlation) for correlation in (0, 8))
    yield Job("reference", white.batch, rotations)
    yield Job("positions", white.batch, both)
    yield Job("smooth noise", smooth.batch, rotations)
    spec = FeatureSpec([*MODEL_STREAMS, "foot_contact"])
    normalizer = Normalizer.fit(list(windows), spec, pipeline=white, key=jax.random.key(1))

    def model_input(batch: MotionArrays, key: jax.Array) -> Array:
        return normalizer.normalize(*white.pack(batch, spec, key=key))

    yield Job("model input", model_input, rotations)


def kinematics_jobs(windows: Sequence[MotionArrays], frames: int) -> Iterator[Job]:
    both = stack(windows, frames)
    rotations = both.replace(joint_pos=None)
    retargeter = Retargeter(windows[0], ready_skeleton("smpl22"))
    yield Job("forward_kinematics", each_clip(forward_kinematics), rotations)
    yield Job("Retargeter", each_clip(retargeter), rotations)
    yield Job("fit_rotations", each_clip(fit_rotations), both.replace(joint_rot=None))


def standard(
    clip: MotionArrays, frames: int, correlation_frames: float = 8
) -> AugmentationPipeline:
    rig = resolve.rig(clip.skeleton, "a benchmark")
    return AugmentationPipeline.standard(
        rig,
        mirror_prob=0.5 if rig.lr_pairs else 0,
        noise_correlation_frames=correlation_frames,
        num_frames=frames,
    )


def each_clip(fn: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda batch, key: map_batch(fn, batch)


# --- A step of training a small action classifier.
#
# It is written out, since Flax is no dependency. A test finds the same result with Flax and Optax.

WIDTH, TAPS, BLOCKS, CLASSES = 256, 5, 3, 60
LEARNING_RATE, MOMENTUM = 0.01, 0.9
Layers = list[tuple[Array, Array]]


class Learner(NamedTuple):
    """The kernel and the bias of each layer, and the momentum of each."""

    layers: Layers
    momenta: Layers


def new_learner(num_features: int) -> Learner:
    shapes = [(num_features, WIDTH), *[(TAPS, WIDTH, WIDTH)] * BLOCKS, (WIDTH, CLASSES)]
    normal = np.random.default_rng(0).standard_normal
    layers: Layers = [(normal(x, np.float32) / 64, np.zeros(x[-1], np.float32)) for x in shapes]
    return Learner(layers, jax.tree.map(np.zeros_like, layers))


def trained(learner: Learner, features: Array, labels: Array) -> Learner:
    """The learner after one step of gradient descent with momentum, on (B, F, D) `features`."""
    slopes = jax.grad(_cross_entropy)(learner.layers, features, labels)
    momenta = jax.tree.map(lambda old, new: MOMENTUM * old + new, learner.momenta, slopes)
    layers = jax.tree.map(lambda x, step: x - LEARNING_RATE * step, learner.layers, momenta)
    return Learner(layers, momenta)


def _cross_entropy(layers: Layers, features: Array, labels: Array) -> Array:
    (kernel, bias), *blocks, (last_kernel, last_bias) = layers
    x = features @ kernel + bias[None, None]
    for kernel, bias in blocks:
        axes = "NWC", "WIO", "NWC"
        near = jax.lax.conv_general_dilated(x, jnp.asarray(kernel), (1,), "SAME", None, None, axes)
        x = x + jax.nn.relu(near + bias[None, None])
    scores = jax.nn.log_softmax(x.mean(axis=1) @ last_kernel + last_bias[None])
    return -jnp.take_along_axis(scores, labels[:, None], axis=1).mean()
