"""The hints to XLA change no result, and the code that only a GPU runs agrees with a CPU's."""

import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from rigs import centipede
from support import KEY, assert_same_leaves, padded

import mocax
from mocax.augment import noise
from mocax.base.backend import in_one_kernel, rsqrt
from mocax.ops import time

ODD = np.float32([0.0, -0.0, np.nan, np.inf, -np.inf, 1e-30, -3.5])


@pytest.mark.optimised
def test_arrays_that_share_a_kernel_keep_every_bit():
    arrays = [ODD, ODD.astype(jnp.bfloat16), ODD > 0, np.arange(7, dtype=np.int32) - 3, ODD[:2]]
    for given, out in zip(arrays, jax.jit(in_one_kernel)(arrays), strict=True):
        assert (out.dtype, np.asarray(out).tobytes()) == (given.dtype, given.tobytes())


def test_a_shared_kernel_is_mapped_and_differentiated_like_any_other():
    def product(x, y, hint):
        a, b, count = hint((jnp.sin(x), x * y, jnp.ones(x.shape, np.int32)))
        return (a * b * count.astype(a.dtype)).sum()

    def slopes(hint):
        gradient = jax.grad(lambda x, y: product(x, y, hint), (0, 1))
        x = np.arange(6, dtype=np.float32).reshape(2, 3)
        return jax.jit(jax.vmap(gradient, (None, 1)))(x[:, 0], x)

    assert_same_leaves(slopes(in_one_kernel), slopes(lambda x: x), 1e-6)


@pytest.mark.optimised
def test_rsqrt_is_right_to_the_last_bits_and_has_the_right_slope():
    x = np.geomspace(1e-36, 1e36, 100_001).astype(np.float32)
    np.testing.assert_allclose(jax.jit(rsqrt)(x), x.astype(float) ** -0.5, rtol=2e-7)
    assert jax.jit(rsqrt)(np.float32([1, 4])).tolist() == [1, 0.5]
    assert not np.isfinite(jax.jit(rsqrt)(np.float32([0, -1, np.nan]))).any()
    slopes = jax.jit(jax.vmap(jax.grad(rsqrt)))(np.float32([4, 1e-20]))
    np.testing.assert_allclose(slopes, [-1 / 16, -5e29], rtol=1e-6)


@pytest.mark.optimised
def test_normal_numbers_are_scipys_quantiles_out_to_the_tails():
    ranks = np.r_[:1000, 1000 : 2**23 : 997, 2**23 - 1000 : 2**23].astype(np.uint32)
    expected = scipy.special.ndtri((ranks + 0.5) / 2**23)
    np.testing.assert_allclose(jax.jit(noise._normal)(ranks << 9), expected, rtol=1e-6)


@pytest.mark.optimised
def test_a_time_map_is_exact_up_to_the_longest_clips():
    random = np.random.default_rng(0)
    old, new = (np.int32(2 ** random.uniform(1, bits, 4000)) for bits in (24, 27))
    starts = np.int32(random.uniform(0, 1.1, 4000) * new).clip(0, new - 1)
    mapped = jax.vmap(lambda old, new, start: time.even_map(old, new, 4, np.float32, start))
    before, after, _ = jax.jit(mapped)(old, new, starts)
    frames = np.minimum(starts[:, None] + np.arange(4), new[:, None] - 1).astype(np.int64)
    whole, rest = divmod(frames * (old[:, None] - 1), new[:, None] - 1)
    np.testing.assert_array_equal([before, after], [whole, whole + (rest > 0)])


def test_a_batch_call_on_concrete_clips_also_works_inside_jit():
    batch, pipeline = mocax.stack([centipede(9, 4)] * 2), mocax.AugmentationPipeline([mocax.mirror])
    inside = jax.jit(lambda: mocax.map_batch(mocax.forward_kinematics, batch))()
    assert_same_leaves(inside, mocax.map_batch(mocax.forward_kinematics, batch))
    shapes = jax.eval_shape(lambda: pipeline.batch(batch, key=KEY))
    assert shapes.joint_rot.shape == batch.joint_rot.shape


@pytest.mark.parametrize("joints", [9, 200])
@pytest.mark.exhaustive
def test_the_code_for_a_gpu_gives_what_the_code_for_a_cpu_does(joints, monkeypatch):
    clip = centipede(joints, 12, positions=True)
    batch = jax.tree.map(lambda *x: np.stack(x), *(padded(clip, 16) for _ in range(3)))
    steps = [(mocax.mirror, 0.5), (mocax.smooth_time, 1.0, {"sigma": 1.0})]
    pipeline = mocax.AugmentationPipeline(steps)
    expected = pipeline.batch(batch, key=KEY)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    jax.clear_caches()
    out = pipeline.batch(batch, key=KEY)
    jax.clear_caches()
    assert_same_leaves(out, expected, 1e-5)


WITHOUT_METADATA = """
import pickle, sys
import jax

sys.modules["jax.experimental.xla_metadata"] = None
import mocax

pipeline, batch = pickle.load(sys.stdin.buffer)
lowered = jax.jit(pipeline.batch).lower(batch, key=jax.random.key(0))
assert "inlineable" not in lowered.as_text()
pickle.dump(jax.device_get(lowered.compile()(batch, key=jax.random.key(0))), sys.stdout.buffer)
"""


@pytest.mark.optimised
def test_a_jax_without_xla_metadata_gives_the_same_results():
    batch = mocax.stack(mocax.samples.clips(4, representation="6d", include_positions=True))
    pipeline = mocax.AugmentationPipeline.standard(batch.skeleton, num_frames=32)
    command, given = [sys.executable, "-c", WITHOUT_METADATA], pickle.dumps((pipeline, batch))
    out = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
    assert_same_leaves(pickle.loads(out), pipeline.batch(batch, key=jax.random.key(0)), 1e-5)
