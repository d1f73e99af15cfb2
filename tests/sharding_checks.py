"""Run by test_sharding.py, in a process of its own that has several CPU devices."""

import re
import sys

import jax
import numpy as np
from distributed_checks import by_clip, make_dataset
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from step_cases import CASES
from support import KEY, assert_same_leaves, tumbling

import mocax
from mocax.data.feeding import streaming

COLLECTIVES = re.compile("all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter")
BY_CLIP = PartitionSpec("data")


def make_mesh(axis_type):
    return jax.make_mesh((4,), ("data",), axis_types=(axis_type,))


def assert_sharded_like_one_device(fn, mesh, sharded_args, other_args=(), reference=None):
    placed = jax.device_put(sharded_args, NamedSharding(mesh, BY_CLIP))
    compiled = jax.jit(fn).lower(*placed, *other_args).compile()
    out = compiled(*placed, *other_args)
    assert not COLLECTIVES.search(compiled.as_text())
    clips = out if isinstance(out, mocax.MotionArrays) else out[0]
    for leaf in jax.tree.leaves(clips):
        assert leaf.sharding.is_equivalent_to(NamedSharding(mesh, BY_CLIP), leaf.ndim)
    assert_same_leaves(out, (reference or jax.jit(fn))(*sharded_args, *other_args))


def make_pipeline():
    batch = mocax.stack([tumbling("6d", seed, 9 + seed) for seed in range(8)])
    return mocax.AugmentationPipeline.standard(tumbling().skeleton, num_frames=16), batch


def pipeline_on_meshes():
    pipeline, batch = make_pipeline()

    def augment(batch, key):
        return pipeline.batch(batch, key=key, return_params=True)

    for axis_type in (AxisType.Auto, AxisType.Explicit):
        assert_sharded_like_one_device(augment, make_mesh(axis_type), (batch,), (KEY,))


def gradients_on_a_mesh():
    _, batch = make_pipeline()

    @jax.jit
    @jax.grad
    def slope(most, batch):
        steps = [(mocax.translate, 1.0, {"x": mocax.Uniform(0.0, most)})]
        return mocax.AugmentationPipeline(steps).batch(batch, key=KEY).root_pos.mean()

    expected, mesh = slope(1.0, batch), make_mesh(AxisType.Explicit)
    with jax.set_mesh(mesh):
        assert_same_leaves(slope(1.0, jax.device_put(batch, BY_CLIP)), expected)


def pipeline_under_set_mesh():
    pipeline, batch = make_pipeline()
    expected = pipeline.batch(batch, key=KEY)
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        out = pipeline.batch(jax.device_put(batch, BY_CLIP), key=KEY)
    assert out.joint_rot.sharding.spec[0] == "data"
    assert_same_leaves(out, expected)


def pipeline_inside_shard_map():
    pipeline, batch = make_pipeline()
    mesh, keys = make_mesh(AxisType.Explicit), jax.random.split(KEY, 8)

    def augment(batch, key):
        return pipeline.batch(batch, key=key)

    per_shard = jax.shard_map(augment, mesh=mesh, in_specs=BY_CLIP, out_specs=BY_CLIP)
    assert_sharded_like_one_device(per_shard, mesh, (batch, keys), reference=augment)
    one_key = jax.shard_map(
        augment, mesh=mesh, in_specs=(BY_CLIP, PartitionSpec()), out_specs=BY_CLIP
    )
    placed = jax.device_put(batch, NamedSharding(mesh, BY_CLIP))
    assert jax.eval_shape(one_key, placed, KEY).joint_rot.shape == (8, 16, 21, 6)


def steps_on_a_mesh():
    for case in CASES:
        batch = mocax.stack([case.clip(seed=seed, frames=5 + seed) for seed in range(4)])
        args = (batch, jax.random.split(KEY, 4))
        sharding = NamedSharding(make_mesh(AxisType.Explicit), BY_CLIP)
        placed = jax.device_put(args, sharding)
        compiled = jax.jit(jax.vmap(case)).lower(*placed).compile()
        assert_sharded(compiled, compiled(*placed), sharding)


def augmented(dataset):
    pipeline = mocax.AugmentationPipeline.standard(dataset.skeleton, num_frames=12)
    spec = mocax.FeatureSpec(num_frames=8, temporal="segments")
    return dataset.transform(pipeline).transform(spec)


def assert_sharded(compiled, batch, sharding):
    assert not COLLECTIVES.search(compiled.as_text())
    for path, leaf in jax.tree.leaves_with_path(batch):
        assert leaf.sharding.is_equivalent_to(sharding, leaf.ndim), path


def eight_devices():
    assert jax.device_count() == 8
    plain = make_dataset(8)
    dataset = augmented(plain)
    drawn, streamed = dataset.resident().sample(KEY, 8, 10), next(iter(dataset.stream(8, 10)))
    for sharding in map(by_clip, (AxisType.Auto, AxisType.Explicit)):
        resident = dataset.resident(mesh=sharding.mesh)
        sample = jax.jit(lambda x, key, s=sharding: x.sample(key, 8, 10, sharding=s))
        compiled = sample.lower(resident, KEY).compile()
        assert_sharded(compiled, compiled(resident, KEY), sharding)
        assert_same_leaves(compiled(resident, KEY), drawn)
        batch, raw = (next(iter(x.stream(8, 10, sharding=sharding))) for x in (dataset, plain))
        arguments = resident.steps, np.uint32(0), raw, raw.index, sharding
        assert_sharded(streaming._augment.lower(*arguments).compile(), batch, sharding)
        assert_same_leaves(batch, streamed)
        backwards = mocax.AugmentationPipeline([mocax.reverse_time])
        assert_same_leaves(
            raw.augment(backwards, key=KEY), jax.device_get(raw).augment(backwards, key=KEY)
        )


if __name__ == "__main__":
    globals()[sys.argv[1]]()
