"""Gates, keys, records, custom steps and batching."""

import functools
import json
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from support import (
    KEY,
    assert_all_nan,
    assert_close,
    assert_same_leaves,
    assert_same_motion,
    bare,
    equations,
    padded,
    primitives,
    tumbling,
)

import mocax
from mocax import AugmentationPipeline, Uniform

YAW = (mocax.rotate_vertical, 1.0, {"angle": Uniform(-3, 3)})
MIRROR = (mocax.mirror, 0.5, {})
SPEED = mocax.speed_perturbation_arrays
ROOT_ONLY = mocax.MotionArrays(root_pos=np.arange(30, dtype="f4").reshape(10, 3))


def shift(clip, *, by=1.0):
    return clip.replace(root_pos=clip.root_pos + by)


def many_draws(pipeline, count=2000):
    return jax.vmap(lambda key: pipeline(ROOT_ONLY, key=key, return_params=True))(
        jax.random.split(KEY, count)
    )


@pytest.fixture(scope="module")
def ragged():
    return mocax.stack([tumbling("6d", seed, 8 + 2 * seed) for seed in range(6)])


def test_the_records_replay_as_the_functions_that_a_user_calls():
    clip = tumbling("euler", include_positions=True)
    pipeline = AugmentationPipeline([YAW, MIRROR, (SPEED, 1.0, {"factor": Uniform(0.8, 1.2)})])
    mirrored = set()
    for key in jax.random.split(KEY, 4):
        out, records = pipeline(clip, key=key, return_params=True)
        assert out == pipeline(clip, key=key)
        replay = clip
        for record in json.loads(json.dumps([record.to_dict() for record in records])):
            if record["applied"]:
                size = {"num_frames": 30} if "factor" in record["params"] else {}
                replay = getattr(mocax, record["name"])(replay, **record["params"], **size)
        assert_same_motion(out, replay)
        assert out.frame_count == 30
        mirrored.add(bool(records[1]["applied"]))
    assert mirrored == {True, False}


@pytest.mark.parametrize(("prob", "conds"), [(0, 0), (0.5, 1), (1, 0), (jnp.array(1.0), 1)])
def test_only_an_open_or_traced_probability_compiles_to_a_cond(prob, conds):
    pipeline = AugmentationPipeline([(mocax.mirror, prob, {})])
    found = equations(jax.make_jaxpr(pipeline)(tumbling(), key=KEY))
    # A choice by platform is a `cond` too, but is decided before anything is compiled.
    gates = [
        x for x in found if x.primitive.name == "cond" and "branches_platforms" not in x.params
    ]
    assert len(gates) == conds


def test_rotations_are_converted_once_for_a_run_of_built_in_steps():
    def conversions(*steps):
        return primitives(AugmentationPipeline(steps), tumbling("euler"), key=KEY).count("atan2")

    assert conversions(YAW, MIRROR, YAW) == conversions(YAW) > 0


def test_gates_and_samplers_are_independent_and_follow_their_probabilities():
    def pair(clip, *, a, b, key):
        return shift(clip, by=jax.random.uniform(key))

    unit = {"a": Uniform(0, 1), "b": jax.random.uniform}
    out, (first, second) = many_draws(
        AugmentationPipeline([(pair, 0.3, unit), (shift, 0.6, {"by": 0.0})])
    )
    noise = np.asarray(out.root_pos[:, 0, 0])
    assert np.array_equal(noise > 0, first.applied)
    assert_close([np.mean(first.applied), np.mean(second.applied)], [0.3, 0.6], 0.035)
    draws = np.array([first.applied, second.applied, first.params["a"], first.params["b"]], float)
    assert_close(np.corrcoef(draws), np.eye(4), 0.08)
    assert_close(np.corrcoef(noise[noise > 0], draws[2:, noise > 0]), np.eye(3), 0.15)


@pytest.mark.parametrize("prob", [0, 1e-9])
@pytest.mark.parametrize(("kwargs", "capacity"), [({"num_frames": 6}, 6), ({}, 20)])
def test_a_skipped_step_pads_or_cuts_to_its_capacity(prob, kwargs, capacity):
    out = AugmentationPipeline([(SPEED, prob, {"factor": Uniform(0.5, 2), **kwargs})])(
        ROOT_ONLY, key=KEY
    )
    assert (out.frame_count, out.length) == (capacity, min(capacity, 10))
    assert_close(mocax.trim(out).root_pos, ROOT_ONLY.root_pos[:capacity], 0)


def test_a_factor_with_no_known_lower_bound_needs_num_frames():
    concrete = AugmentationPipeline([(SPEED, 1, {"factor": Uniform(jnp.array(0.5), jnp.array(2))})])
    assert concrete(ROOT_ONLY, key=KEY).frame_count == 20
    with pytest.raises(ValueError, match="num_frames"):
        AugmentationPipeline([(SPEED, 1, {"factor": jax.random.uniform})])(ROOT_ONLY, key=KEY)


def test_custom_steps_see_the_clips_own_representation_and_clean_padding():
    def freeze(clip):
        assert (type(clip), clip.representation, clip.joint_rot.shape[-1]) == (
            mocax.MotionArrays,
            "6d",
            6,
        )
        return clip.replace(joint_rot=jnp.broadcast_to(clip.joint_rot[-1:], clip.joint_rot.shape))

    clip = padded(tumbling("6d"), 30)
    out = AugmentationPipeline([(freeze, 1, {}), (mocax.mirror, 1, {}), (freeze, 0.5, {})])(
        clip, key=KEY
    )
    assert_close(out.joint_rot[0], mocax.mirror(clip).joint_rot[23], 1e-5)


def test_wrapped_built_ins_and_callable_objects_are_custom_steps():
    @functools.wraps(mocax.mirror)
    def logged(clip, **kwargs):
        return mocax.mirror(clip.replace(fps=clip.fps), **kwargs)

    half_turn = functools.partial(mocax.rotate_vertical, angle=np.pi)
    out, records = AugmentationPipeline([(logged,), (half_turn,)])(
        tumbling(), key=KEY, return_params=True
    )
    assert [record.name for record in records] == ["mirror", "rotate_vertical"]
    assert_same_motion(out, half_turn(mocax.mirror(tumbling())))


def test_pipeline_defaults_reach_only_steps_that_name_them():
    seen = []

    def names_it(clip, *, representation):
        seen.append(representation)
        return clip

    def catch_all(clip, **kwargs):
        seen.append(kwargs)
        return clip

    pipeline = AugmentationPipeline([(names_it,), (catch_all,)], representation="quat")
    jax.eval_shape(pipeline, bare(tumbling()), key=KEY)
    assert seen == ["quat", {}]


def test_built_in_steps_must_agree_unless_a_custom_step_converts():
    def yaw(representation):
        return (
            mocax.rotate_vertical,
            1,
            {"angle": 1, "up_axis": "+y", "representation": representation},
        )

    def convert(clip):
        return clip.replace(joint_rot=mocax.convert_rotations(clip.joint_rot, "quat", "6d"))

    with pytest.raises(ValueError, match="no custom step between"):
        AugmentationPipeline([yaw("quat"), yaw("6d")])
    out = AugmentationPipeline([yaw("quat"), (convert,), yaw("6d")])(bare(tumbling()), key=KEY)
    assert_close(out.joint_rot, mocax.rotate_vertical(tumbling("6d"), angle=2).joint_rot, 1e-5)
    with pytest.raises(ValueError, match="give it prob 1"):
        AugmentationPipeline([(convert, 0.5)])(bare(tumbling()), key=KEY)


def test_stream_support_is_checked_before_any_step_runs():
    @mocax.handles_streams("root_pos", "joint_rot", "joint_pos")
    def must_not_run(clip):
        raise AssertionError

    pipeline = AugmentationPipeline([(must_not_run,), (shift, 0.01)])
    with pytest.raises(
        ValueError, match=r"shift .*@handles_streams\('root_pos', 'joint_rot', 'joint_pos'\)"
    ):
        pipeline(tumbling(include_positions=True), key=KEY)


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        ((mocax.mirror, 1.5, {}), ValueError, "prob of mirror"),
        ((mocax.mirror, np.nan, {}), ValueError, "prob of mirror"),
        ((mocax.mirror, 1, {"axis": "+x"}), TypeError, "no parameter"),
        ((mocax.dropout_arrays, 1, {"drop_rate": jnp.array(2.0)}), ValueError, "drop_rate"),
        ((mocax.dropout_arrays, 1, {"drop_rate": Uniform(0, 2)}), ValueError, "drop_rate"),
        ((mocax.dropout_arrays, 1, {"drop_rate": 0.1, "key": KEY}), ValueError, "fresh key"),
        ((SPEED, 1, {"factor": Uniform(0, 2)}), ValueError, "factor"),
        ("mirror", ValueError, "a step is"),
    ],
)
def test_mistakes_are_caught_when_the_pipeline_is_built(step, error, message):
    with pytest.raises(error, match=message):
        AugmentationPipeline([step])


def test_mistakes_in_a_call(ragged):
    pipeline = AugmentationPipeline([MIRROR])
    zeros = tumbling().replace(joint_rot=np.zeros((24, 21, 4), "f4"))
    for call, message in [
        (lambda: pipeline(ragged, key=KEY), "pipeline.batch"),
        (lambda: pipeline.batch(tumbling(), key=KEY), "mocax.stack"),
        (lambda: pipeline.batch(ragged, key=jax.random.split(KEY, 2)), "key must have shape"),
        (lambda: pipeline(tumbling(), key=0), "JAX key"),
        (lambda: pipeline(bare(tumbling()), key=KEY), "representation="),
        (lambda: pipeline(zeros, key=KEY), "zero-norm"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="must return a MotionArrays"):
        AugmentationPipeline([(lambda clip: clip.root_pos,)])(ROOT_ONLY, key=KEY)


def test_a_bad_traced_probability_or_bound_gives_nan_and_a_named_error():
    @jax.jit
    def augment(prob, high):
        noise = (mocax.add_root_position_noise, 1, {"sigma": Uniform(1, high)})
        return AugmentationPipeline([(shift, prob), noise])(ROOT_ONLY, key=KEY)

    assert np.isfinite(augment(0.5, 2.0).root_pos).all()
    for arguments in [(1.5, 2.0), (-1.0, 2.0), (np.nan, 2.0), (0.5, 0.5)]:
        assert_all_nan(augment(*arguments))
    with mocax.debug_checks():
        assert "the prob of shift" in checkify.checkify(augment)(1.5, 2.0)[0].get()


def test_a_bad_traced_parameter_shows_even_where_its_step_is_skipped():
    noise = (mocax.add_root_position_noise, 1e-9, {"sigma": lambda key: -jax.random.uniform(key)})
    assert_all_nan(AugmentationPipeline([noise])(ROOT_ONLY, key=KEY))


def test_debug_checks_work_on_a_chunked_batch():
    batch = mocax.stack([ROOT_ONLY] * 4)

    def augment(sigma):
        pipeline = AugmentationPipeline([(mocax.add_root_position_noise, 0.99, {"sigma": sigma})])
        return pipeline.batch(batch, key=KEY, chunk_size=2)

    with mocax.debug_checks():
        checked = jax.jit(checkify.checkify(augment))
        assert "sigma must be" in checked(-1.0)[0].get()
        assert checked(1.0)[0].get() is None


def test_array_valued_settings_are_leaves_and_cause_no_recompilation(ragged):
    def scheduled(strength):
        strength = jnp.float32(strength)
        return AugmentationPipeline(
            [
                (mocax.rotate_vertical, 1.0, {"angle": Uniform(-strength, strength)}),
                (
                    mocax.mirror,
                    strength,
                    {"lr_joint_pairs": np.array(tumbling().skeleton.lr_pairs)},
                ),
                (mocax.add_joint_rotation_noise, 1.0, {"sigma": strength}),
            ]
        )

    assert len(jax.tree.leaves(scheduled(0.1))) == 4
    chex.clear_trace_counter()
    step = jax.jit(chex.assert_max_traces(lambda p, batch, key: p.batch(batch, key=key), n=1))
    others = mocax.stack([tumbling("6d", 9 + i, 3 + i) for i in range(6)], ragged.frame_count)
    assert_close(step(scheduled(0), ragged, KEY).joint_rot, ragged.joint_rot, 1e-5)
    assert (
        np.abs(step(scheduled(0.5), others, jax.random.key(1)).joint_rot - others.joint_rot).max()
        > 0.1
    )


def test_an_eager_call_compiles_once():
    chex.clear_trace_counter()
    pipeline = AugmentationPipeline([(chex.assert_max_traces(shift, n=1),)])
    for key in jax.random.split(KEY, 3):
        assert_close(pipeline(ROOT_ONLY, key=key).root_pos, ROOT_ONLY.root_pos + 1, 0)


def test_batch_is_vmap_over_split_keys_whatever_the_chunk_size(ragged):
    pipeline = AugmentationPipeline.standard(tumbling().skeleton, noise_correlation_frames=0)
    keys = jax.random.split(KEY, 6)
    expected = jax.vmap(functools.partial(pipeline, return_params=True))(ragged, key=keys)
    assert_same_leaves(pipeline.batch(ragged, key=KEY, return_params=True, chunk_size=4), expected)
    alone = pipeline(mocax.unstack(ragged)[1], key=keys[1])
    assert_same_leaves(mocax.trim(alone), mocax.unstack(expected[0])[1])


def one_of_three(step):
    return mocax.one_of([step, mocax.translate, mocax.translate])


@pytest.mark.skipif(jax.devices()[0].platform != "cpu", reason="only a CPU takes clips in turn")
@pytest.mark.parametrize("choose", [lambda x: AugmentationPipeline([(x, 0.3)]), one_of_three])
def test_on_a_cpu_a_step_runs_only_for_the_clips_that_get_it(choose):
    calls = []

    def counted(clip):
        jax.debug.callback(lambda length: calls.append(length), clip.length)
        return clip

    _, records = choose(counted).batch(mocax.stack([ROOT_ONLY] * 20), key=KEY, return_params=True)
    jax.effects_barrier()
    assert 0 < len(calls) == records[0].applied.sum() < 20


def test_gradients_flow_through_a_padded_batch_to_its_settings():
    batch = jax.tree.map(
        lambda *x: np.stack(x), *(padded(tumbling("6d", frames=n), 8) for n in (5, 7))
    )

    def loss(sigma):
        steps = [MIRROR, (mocax.add_joint_rotation_noise, 0.9, {"sigma": sigma})]
        return jnp.sin(
            jax.vmap(mocax.pack_to_flat)(AugmentationPipeline(steps).batch(batch, key=KEY))
        ).sum()

    value_and_slope = jax.jit(jax.value_and_grad(loss))
    secant = (value_and_slope(0.11)[0] - value_and_slope(0.09)[0]) / 0.02
    assert value_and_slope(0.1)[1] == pytest.approx(float(secant), rel=0.01)


def test_introspection_and_pickling():
    pipeline = AugmentationPipeline([YAW, (mocax.mirror, 0.5, {"lateral_axis": "+x"})])
    fn, prob, kwargs = step = pipeline.augmentations[1]
    assert (
        (step.fn, step.prob, step.kwargs)
        == (fn, prob, kwargs)
        == (mocax.mirror, 0.5, {"lateral_axis": "+x"})
    )
    assert repr(pipeline) == "AugmentationPipeline([rotate_vertical (p=1.0), mirror (p=0.5)])"
    assert pickle.loads(pickle.dumps(pipeline)).augmentations == pipeline.augmentations


def test_the_result_never_shares_memory_with_the_input():
    root = np.zeros((16, 3), "f4")
    out = AugmentationPipeline([])(mocax.MotionArrays(root_pos=root), key=KEY)
    jax.block_until_ready(out)
    root += 1
    assert not out.root_pos.any()
