"""Every step as users compile it: gated, between other steps, on a batch, fully optimised."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from aliasing import kernels_at_risk
from compiling import compiled_as_users
from step_cases import CASES, for_each, for_each_kind
from support import KEY, assert_same_leaves, conversions, padded

import mocax
from mocax.base.backend import materialize

NUDGE = (mocax.translate, 1.0, {"x": 0.5})
YAW = (mocax.rotate_vertical, 1.0, {"angle": 0.5})
KEYS = jax.random.split(KEY, 6)


def as_step(case, prob):
    second = (
        {"reference": case.clip()} if case.fn in (mocax.plant_feet, mocax.keep_contacts) else {}
    )
    # A new frame rate cannot be given to some clips only.
    prob = 1.0 if case.name == "to_rate" else prob
    return case.fn, prob, case.numbers | case.static | second


@functools.cache
def keys_of_second_step():
    """The key that a pipeline's second step gets for each of the `KEYS`, as it reports it."""

    def report(clip, *, key):
        words = jnp.broadcast_to(jax.random.key_data(key), (clip.frame_count, 2))
        return clip.with_track("key", words, "label")

    clips = mocax.stack([mocax.samples.walk(2)] * len(KEYS))
    out = mocax.AugmentationPipeline([NUDGE, report]).batch(clips, key=KEYS)
    return jax.random.wrap_key_data(out.track("key")[:, 0])


@for_each_kind(CASES)
def test_a_gated_batch_matches_direct_calls(case):
    clips = [padded(case.clip(seed=seed % 2), 32) for seed in range(6)]
    batch = mocax.stack(clips, 32)
    pipeline = mocax.AugmentationPipeline([NUDGE, as_step(case, 0.5)])
    augment = functools.partial(pipeline.batch, return_params=True)
    compiled = compiled_as_users(augment, batch, key=KEYS)
    assert not kernels_at_risk(compiled)
    out, (_, record) = jax.device_get(compiled(batch, key=KEYS))
    assert set(record.applied.tolist()) == {True, case.name == "to_rate"}
    nudged = [jax.device_get(mocax.translate(clip, x=0.5)) for clip in clips]
    for row, result in enumerate(mocax.unstack(out)):
        if not record.applied[row]:
            frames = np.int32(result.source_frame)
            assert_same_leaves(result.root_pos, nudged[row].root_pos[frames])
            continue
        fn, _, kwargs = as_step(case, 1)
        if case.is_random:
            kwargs["key"] = keys_of_second_step()[row]
        if record.partner is not None:
            kwargs["other"] = nudged[record.partner[row]]
        expected = fn(nudged[row], **kwargs)
        assert_same_leaves(
            result, mocax.trim(expected[0] if isinstance(expected, tuple) else expected)
        )


def one_of_each_kind():
    """A pipeline goes by what a step declares, so steps that declare the same are fused alike."""
    kinds = {}
    for case in CASES:
        traits = dataclasses.replace(
            case.fn.traits, signature=None, rules=None, fused=None, dims=None, on_excerpts=None
        )
        if "joint_rot" in traits.streams:
            kinds.setdefault((traits, case.fn.traits.rules is None), case)
    return list(kinds.values())


@for_each(one_of_each_kind())
def test_no_step_splits_a_fused_run(case):
    fn, gate, kwargs = as_step(case, 0.5)
    bound = functools.partial(fn, **kwargs)
    nested = mocax.one_of([mocax.AugmentationPipeline([(bound, gate)]), (fn, 1.0, kwargs)])
    pipeline = mocax.AugmentationPipeline([YAW, nested, YAW])
    batch, alone = mocax.stack([case.clip("quat")] * 2), mocax.AugmentationPipeline([YAW])
    fused, once = (
        conversions(functools.partial(x.batch, key=KEY), batch) for x in (pipeline, alone)
    )
    assert fused == once > 0


@pytest.mark.optimised
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU gets fusion boundaries")
def test_a_kernel_that_may_overwrite_what_it_gathers_from_is_found():
    def gather_or_keep(x, frames, flag):
        x = materialize(2 * x)
        return materialize(jnp.where(flag, materialize(x)[:, frames], x)) + 1

    arguments = np.zeros((2, 80), np.float32), np.arange(80), True
    assert kernels_at_risk(jax.jit(gather_or_keep).lower(*arguments).compile())
