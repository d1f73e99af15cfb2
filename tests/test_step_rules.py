"""The rules that every step obeys: one test a rule, run over every case.

Tracing and compiling are nearly all of the cost, so the rules share one traced program for a step.
"""

import functools
import inspect

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from aliasing import kernels_at_risk
from compiling import compiled_as_users
from jax.experimental import checkify
from public_names import public_objects
from step_cases import ALL_CASES, for_each, for_each_kind, named
from support import (
    FRAMES,
    KEY,
    assert_all_nan,
    assert_close,
    assert_same_leaves,
    conversions,
    equations,
    matrices_of,
    padded,
)

import mocax

CAPACITY = 32


every_step = for_each(ALL_CASES)
every_kind_of_step = for_each_kind(ALL_CASES)
every_random_step = for_each([case for case in ALL_CASES if case.is_random])
every_step_with_numbers = for_each([case for case in ALL_CASES if case.numbers])


@functools.cache
def jitted(case):
    """The step with the clip, the key and the numbers all traced."""
    return jax.jit(case.__call__)


@functools.cache
def optimised(case):
    """The same, compiled as users compile it, for clips of `CAPACITY` frames."""
    return compiled_as_users(case.__call__, padded(case.clip(), CAPACITY), KEY, case.numbers)


@functools.cache
def _gradient_of(case):
    def loss(clip, numbers):
        out = jitted(case)(clip, KEY, numbers)
        real = [
            jnp.where(out.mask, x.reshape(len(x), -1).sum(axis=1), 0) for x in out.streams.values()
        ]
        return sum(jnp.sin(x).sum() for x in real)

    return jax.jit(jax.grad(loss, argnums=(0, 1), allow_int=True))


def gradients(case, clip, numbers):
    by_clip, by_numbers = _gradient_of(case)(clip, numbers)
    return by_clip.streams, by_clip.skeleton.offsets, by_numbers


def with_half_types(clip):
    """Rotations in one half type and positions in the other. The root stays in float32."""
    halves = {k: jnp.bfloat16 if k == "joint_rot" else jnp.float16 for k in clip.streams}
    return clip.replace(
        **{k: x.astype(halves[k]) for k, x in clip.streams.items() if k != "root_pos"}
    )


def assert_continuous(case, representation):
    """Whatever signs its quaternions have, a step gives the rotations of 6D, with no jump."""
    out = case(with_random_signs(case.clip(representation)))
    with jax.enable_x64(False):
        assert_close(matrices_of(out), matrices_of(case(case.clip())), 1e-5)
    jumps = np.abs(np.diff(out.joint_rot, axis=0)).max(axis=-1)
    if case.fn is mocax.swap_time_span:
        # Its two cuts are meant.
        jumps[np.argsort(jumps.sum(axis=1))[-2:]] = 0
    if representation == "euler":
        near_lock = np.abs(np.cos(out.joint_rot[..., 1])) < 0.4
        jumps = jumps[~(near_lock[1:] | near_lock[:-1])]
    assert jumps.max() < (0.5 if representation == "quat" else 1.5)


def with_random_signs(clip):
    if clip.representation != "quat":
        return clip
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), (*clip.joint_rot.shape[:2], 1))
    return clip.replace(joint_rot=clip.joint_rot * signs)


def test_every_public_step_is_listed():
    steps = {fn for fn in public_objects().values() if hasattr(fn, "traits")}
    assert steps == {case.fn for case in ALL_CASES}


# `sample_temporal` keeps the positional parameters that it has in pybvh-ml.
@for_each([case for case in ALL_CASES if case.fn is not mocax.sample_temporal])
def test_parameters_are_keyword_only(case):
    _, *rest = inspect.signature(case.fn).parameters.values()
    kinds = {x.kind for x in rest if x.name not in ("other", "camera", "rig")}
    assert kinds <= {inspect.Parameter.KEYWORD_ONLY}


@every_step
def test_is_pure_and_changes_the_clip(case):
    clip = padded(case.clip(), CAPACITY, fill=0)
    out = case(clip)
    assert out == case(clip)
    assert clip == padded(case.clip(), CAPACITY, fill=0)
    assert mocax.trim(out) != mocax.trim(clip)


@every_step
def test_compiled_as_users_do_and_with_traced_numbers_it_matches_a_plain_call(case):
    clip = padded(case.clip(), CAPACITY)
    assert_same_leaves(optimised(case)(clip, KEY, case.numbers), case(clip))
    assert not kernels_at_risk(optimised(case))


@every_kind_of_step
def test_a_clip_in_a_batch_gets_the_result_it_gets_alone(case):
    clips = [padded(case.clip(seed=i, frames=n), CAPACITY) for i, n in enumerate((24, 9, 17))]
    batch, keys = mocax.stack(clips, CAPACITY), jax.random.split(KEY, 3)

    def step(clip, key):
        return jitted(case)(clip, key, case.numbers)

    out = jax.jit(jax.vmap(step))(batch, keys)
    # `scan` runs the code for one clip, which the other rules check, so it need only trace.
    scanned = jax.eval_shape(
        lambda: jax.lax.scan(lambda _, x: (None, step(*x)), None, (batch, keys))
    )
    chex.assert_trees_all_equal_shapes_and_dtypes(scanned[1], out)
    for together, clip, key in zip(mocax.unstack(out), clips, keys, strict=True):
        assert_same_leaves(together, mocax.trim(case(clip, key)))


@every_step
def test_new_keys_lengths_actors_and_numbers_do_not_recompile(case):
    programs = []
    for i, frames in enumerate((24, 9, 17)):
        clip = padded(case.clip(seed=i, frames=frames), CAPACITY)
        numbers = {name: value * (1 + i / 10) for name, value in case.numbers.items()}
        programs.append(jitted(case).trace(clip, jax.random.key(i), numbers).jaxpr)
    assert all(program is programs[0] for program in programs)


@every_step
def test_a_batch_without_vmap_raises(case):
    with pytest.raises(ValueError, match="vmap"):
        case(mocax.stack([case.clip()] * 2))


@every_random_step
def test_a_key_is_required_and_decides_the_result(case):
    clip = padded(case.clip(), CAPACITY)
    with pytest.raises((TypeError, ValueError), match="key"):
        case.fn(clip, **case.numbers, **case.static, **case.partner(clip))
    with pytest.raises(ValueError, match="key"):
        case(clip, key=np.random.default_rng(0))
    assert case(clip, jax.random.key(1)) != case(clip, jax.random.key(2))
    assert case(clip, jax.random.PRNGKey(1)) == case(clip, jax.random.key(1))


@every_step
def test_neither_capacity_nor_nan_padding_reaches_a_real_frame(case):
    clip = case.clip()
    assert_same_leaves(mocax.trim(case(padded(clip, CAPACITY))), mocax.trim(case(clip)))


@every_step
def test_padding_comes_out_as_the_last_real_frame(case):
    out = case(padded(case.clip(frames=9), CAPACITY))
    assert out.length < out.frame_count or case.name in ("segments", "to_count", "crop_resize")
    for stream in (*out.streams.values(), out.source_frame):
        tail = np.asarray(stream)[int(out.length) - 1 :]
        assert_close(tail, np.broadcast_to(tail[:1], tail.shape), 1e-6)


@every_kind_of_step
def test_nan_padding_reaches_no_gradient(case):
    clean = gradients(case, padded(case.clip(), CAPACITY, fill=0), case.numbers)
    dirty = gradients(case, padded(case.clip(), CAPACITY), case.numbers)
    chex.assert_tree_all_finite(dirty)
    chex.assert_trees_all_equal(dirty, clean)
    assert not any(np.any(stream[FRAMES:]) for stream in dirty[0].values())
    assert np.any(dirty[0]["root_pos"])


@every_kind_of_step
@pytest.mark.parametrize("pose", [(1, 0, 0, 0, 1, 0), (1, 0, 0, 0, -1, 0)], ids=["0", "180"])
def test_gradients_are_finite_between_equal_frames_and_with_neutral_numbers(case, pose):
    clip = case.clip()
    if clip.joint_rot is not None:
        clip = clip.replace(joint_rot=np.broadcast_to(np.float32(pose), clip.joint_rot.shape))
    zero_correlation = dict.fromkeys(case.numbers, 0.0) | case.neutral
    for numbers in (case.numbers, case.numbers | case.neutral, zero_correlation):
        chex.assert_tree_all_finite(gradients(case, padded(clip, CAPACITY), numbers))


@every_step_with_numbers
def test_a_bad_concrete_number_raises(case):
    for name, values in case.bad.items():
        for value in [*values, jnp.float32(values[0]), "1", None, [0.5, 0.5]]:
            with pytest.raises(ValueError, match=name):
                case(case.clip(), numbers={name: value})


@every_step_with_numbers
def test_a_bad_traced_number_gives_nan_streams(case):
    clip = padded(case.clip(), CAPACITY)
    for name, values in case.bad.items():
        for value in values:
            assert_all_nan(optimised(case)(clip, KEY, case.numbers | {name: value}))


@every_step
def test_a_bad_traced_length_gives_nan_streams(case):
    clip = padded(case.clip(), CAPACITY, fill=1)
    for length in (0, CAPACITY + 1):
        lying = jax.tree.map(lambda x, n=length: np.int32(n) if x is clip.length else x, clip)
        assert_all_nan(optimised(case)(lying, KEY, case.numbers))


# Steps under `@augmentation` share their checks, so a few stand for all of them.
@for_each(named("yaw", "speed", "mask_joints", "mixup"))
def test_errors_are_named_inside_debug_checks_only(case):
    clip, (name, (bad, *_)) = case.clip(frames=4), next(iter(case.bad.items()))
    length_of = jax.jit(lambda value: case(clip, numbers={name: value}).length)
    assert checkify.checkify(length_of)(bad)[0].get() is None
    with mocax.debug_checks():
        assert f"{name} must be" in checkify.checkify(length_of)(bad)[0].get()
        assert checkify.checkify(length_of)(case.numbers[name])[0].get() is None


@every_step
def test_the_jaxpr_has_no_effects_no_matrix_product_and_one_conversion(case):
    jaxpr = jitted(case).trace(padded(case.clip(), CAPACITY), KEY, case.numbers).jaxpr
    assert not jaxpr.effects
    names = {equation.primitive.name for equation in equations(jaxpr)}
    assert "select_n" in names
    assert not names & {"dot_general", "conv_general_dilated"}
    # A second clip, made from the first, has its own.
    if not case.partner(case.clip()) and case.turns_joints:
        (yaw,), clip = named("yaw"), case.clip("quat")
        assert conversions(case, clip) <= conversions(yaw, clip)


# A projection makes new streams, and a half type cannot count pixels.
@for_each([case for case in ALL_CASES if not case.fn.traits.projects])
def test_each_stream_keeps_its_dtype_even_under_x64(case):
    narrow = with_half_types(case.clip())
    with jax.enable_x64(True):
        out = jax.eval_shape(case.__call__, narrow, KEY, case.numbers)
    assert {k: x.dtype for k, x in out.streams.items()} == {
        k: x.dtype for k, x in narrow.streams.items()
    }


# Entering and leaving the working form sees to this, so one step stands for each way through it.
@for_each(named("yaw", "mirror", "speed", "random_crop", "mask_joints", "mixup", "canonicalize"))
def test_half_types_compute_in_float32(case):
    narrow = with_half_types(case.clip())
    wide = narrow.replace(**{k: x.astype(np.float32) for k, x in narrow.streams.items()})
    out, expected = case(narrow), case(wide)
    for name, stream in out.streams.items():
        exact = np.asarray(expected.streams[name])
        epsilon = max(float(jnp.finfo(stream.dtype).eps), float(jnp.finfo(jnp.float16).eps))
        assert_close(stream, exact, epsilon * np.abs(exact).max())


@every_kind_of_step
def test_float64_works_under_x64_and_quaternions_come_out_continuous(case):
    """Two rules, since each new dtype or representation costs a compilation."""
    expected = case(case.clip())
    with jax.enable_x64(True):
        double = case(case.clip("quat" if case.turns_joints else "6d"))
        assert {x.dtype for x in double.streams.values()} == {np.dtype("float64")}
        if case.turns_joints:
            assert_continuous(case, "quat")
            double, expected = (x.replace(joint_rot=None) for x in (double, expected))
    assert_same_leaves(double, expected, 1e-5)


# Angles are made from continuous quaternions on the way out, by the same code after every step.
@for_each(named("yaw", "mirror", "speed", "white_noise", "swap_span"))
@pytest.mark.parametrize(
    "representation", [pytest.param("axisangle", marks=pytest.mark.exhaustive), "euler"]
)
def test_angles_come_out_continuous(case, representation):
    assert_continuous(case, representation)
