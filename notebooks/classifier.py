"""A small spatio-temporal graph convolution, and the features that it reads."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import mocax

FRAMES = 32
SPEC = mocax.FeatureSpec(["joint_pos", "joint_vel"], "tvc", position_centering="skeleton")


def at_one_length(clip: mocax.MotionArrays) -> mocax.MotionArrays:
    """The whole clip in `FRAMES` frames, starting at the origin and facing forward."""
    return mocax.canonicalize(mocax.resample(clip, num_frames=FRAMES))


def features(clips: mocax.MotionArrays) -> tuple[jax.Array, jax.Array]:
    """(B, T, V, 6) and its mask, in units of the body's own size, to suit any file."""
    tensor, mask = SPEC.batch(clips)
    size = jnp.sqrt(jnp.square(tensor[:, 0, :, :3]).mean(axis=(1, 2)))
    return tensor / size[:, None, None, None], mask


class Block(nnx.Module):
    """Mixes each joint with its neighbours, then each frame with its own, halving their number."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.across = nnx.Linear(2 * inputs, outputs, rngs=rngs)
        self.along = nnx.Linear(2 * outputs, outputs, rngs=rngs)
        self.norm = nnx.LayerNorm(outputs, rngs=rngs)

    def __call__(self, x: jax.Array, neighbours: jax.Array) -> jax.Array:
        x = nnx.relu(self.across(jnp.concatenate([x, neighbours @ x], axis=-1)))
        return nnx.relu(self.norm(self.along(jnp.concatenate([x[:, ::2], x[:, 1::2]], axis=-1))))


class Classifier(nnx.Module):
    def __init__(
        self, rig: mocax.Skeleton, num_classes: int, rngs: nnx.Rngs, width: int = 32
    ) -> None:
        links = np.eye(rig.num_joints, dtype=np.float32)
        for child, parent in mocax.get_edge_list(rig):
            links[child, parent] = links[parent, child] = 1
        self.neighbours = nnx.Variable(jnp.asarray(links / links.sum(axis=1, keepdims=True)))
        self.embed = nnx.Linear(6, width, rngs=rngs)
        self.identity = nnx.Param(0.1 * jax.random.normal(rngs.params(), (rig.num_joints, width)))
        self.blocks = nnx.List([Block(width, width, rngs) for _ in range(2)])
        self.head = nnx.Linear(width, num_classes, rngs=rngs)

    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        x = self.embed(x) + self.identity[...]
        for block in self.blocks:
            x, mask = block(x, self.neighbours[...]), mask[:, ::2]
        return self.head(x.mean(axis=(1, 2), where=mask[:, :, None, None]))


@nnx.jit
def accuracy(model: Classifier, clips: mocax.MotionArrays, labels: jax.Array) -> jax.Array:
    return (model(*features(clips)).argmax(axis=-1) == labels).mean()
