"""The written-out hash gives JAX's own keys and numbers."""

import jax
import numpy as np
import pytest

import mocax
from mocax.base import backend

COUNTERS = np.uint32([0, 1, 7, 2**16, 2**32 - 1])


@pytest.mark.parametrize("seed", [0, 2**31 - 1])
def test_bit_for_bit(seed):
    key = jax.random.fold_in(jax.random.key(seed), 3)
    keys = backend.split(key, 50)
    assert (keys == jax.random.split(key, 50)).all()
    assert (
        backend.fold_in(key, COUNTERS) == jax.vmap(jax.random.fold_in, (None, 0))(key, COUNTERS)
    ).all()


@pytest.mark.parametrize(
    "draw",
    [
        jax.random.uniform,
        lambda key: jax.random.normal(key, (3, 5)),
        lambda key: jax.random.randint(key, (4,), 0, 1000),
        lambda key: jax.random.permutation(key, 9),
    ],
)
def test_an_unrolled_key_draws_the_same(draw):
    keys = jax.random.split(jax.random.key(5), 3)
    assert (jax.vmap(draw)(backend.unrolled(keys)) == jax.vmap(draw)(keys)).all()


def test_white_noise_works_with_another_kind_of_key():
    clip = mocax.samples.walk(200)
    noisy = mocax.add_joint_rotation_noise(clip, sigma=0.1, key=jax.random.key(0, impl="rbg"))
    angles = mocax.rotations.quat_distance(noisy.joint_rot, clip.joint_rot)
    assert np.sqrt(np.square(angles).mean()) == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_with_another_kind_of_key_a_clips_draws_are_its_own(impl):
    pipeline = mocax.AugmentationPipeline([(mocax.add_root_position_noise, 1.0, {"sigma": 1.0})])
    clip, keys = mocax.samples.walk(4), jax.random.split(jax.random.key(0, impl=impl), 3)
    together = pipeline.batch(mocax.stack([clip] * 3), key=keys).root_pos
    np.testing.assert_allclose(together[2], pipeline(clip, key=keys[2]).root_pos, atol=1e-6)
    assert len(np.unique(together[:, 0, 0])) == 3
