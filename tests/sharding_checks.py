"""Run by test_sharding.py, in a process of its own that has several CPU devices."""

import itertools
import re
import sys

import jax
import numpy as np
import pytest
from distributed_checks import by_clip, make_dataset
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from step_cases import CASES
from support import KEY, assert_same_leaves, tumbling

import mocax
from mocax.data import streaming

COLLECTIVES = re.compile("all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter")
BY_CLIP = PartitionSpec("data")


def make_mesh(axis_type):
    return jax.make_mesh((4,), ("data",), axis_types=(axis_type,))


def make_grid(model_type, data_type):
    return jax.make_mesh((2, 2), ("model", "data"), axis_types=(model_type, data_type))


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


def one_key_inside_shard_map():
    pipeline = mocax.AugmentationPipeline([(mocax.translate, 1.0, {"x": mocax.Uniform(0, 1)})])
    dataset = mocax.MotionDataset.from_clips([mocax.samples.walk(20)] * 8)
    batch, resident = dataset.collate(list(dataset)).motion, dataset.resident()
    line, grid = make_mesh(AxisType.Auto), make_grid(AxisType.Auto, AxisType.Auto)

    def on_shards(fn, data, mesh=grid, **options):
        specs = {"in_specs": (BY_CLIP, PartitionSpec()), "out_specs": BY_CLIP}
        return jax.jit(jax.shard_map(fn, mesh=mesh, **specs, **options))(data, KEY)

    def augment(batch, key):
        return pipeline.batch(batch, key=key)

    def take(rows, key):
        return resident.take(rows, key, 4).motion

    def clip_by_clip(batch, key):
        return jax.vmap(pipeline)(batch, key=jax.random.split(key, 4))

    for options in ({"mesh": line}, {"mesh": line, "check_vma": False}, {"mesh": grid}):
        assert_same_leaves(on_shards(augment, batch, **options), augment(batch, KEY))
    assert_same_leaves(on_shards(take, np.arange(8)), take(np.arange(8), KEY))
    for fn in (clip_by_clip, lambda batch, key: augment(batch, jax.random.split(key, 4))):
        assert len(np.unique(on_shards(fn, batch).root_pos[:, 0, 0])) == 8
    with pytest.raises(ValueError, match="one key a clip"):
        on_shards(augment, batch, check_vma=False)
    with pytest.raises(ValueError, match="would sample the same clips"):
        on_shards(lambda _, key: resident.sample(key, 4), batch)


def mixed_axis_types():
    pipeline = mocax.AugmentationPipeline([(mocax.mirror, 0.5, {})])
    dataset = make_dataset(4).transform(pipeline)
    drawn, (streamed,) = dataset.resident().sample(KEY, 4, 6), dataset.stream(4, 6, epoch=0)
    for types in itertools.permutations((AxisType.Auto, AxisType.Explicit)):
        sharding = NamedSharding(make_grid(*types), BY_CLIP)
        resident = dataset.resident(mesh=sharding.mesh)
        sample = jax.jit(lambda x, key, s=sharding: x.sample(key, 4, 6, sharding=s))
        compiled = sample.lower(resident, KEY).compile()
        assert_sharded(compiled, compiled(resident, KEY), sharding)
        assert_same_leaves(compiled(resident, KEY), drawn)
        assert_same_leaves(next(iter(dataset.stream(4, 6, epoch=0, sharding=sharding))), streamed)


def fitting_and_retargeting_under_vmap():
    clips = [mocax.samples.walk(4, height=1.5 + i / 10, include_positions=True) for i in range(4)]
    retargeter = mocax.Retargeter(clips, mocax.ready_skeleton("smpl22"))
    mesh, batch = make_mesh(AxisType.Explicit), mocax.stack(clips)
    assert_sharded_like_one_device(
        jax.vmap(lambda clip: retargeter(mocax.fit_rotations(clip))), mesh, (batch,)
    )


def vmap_on_an_explicit_mesh():
    clips = [
        mocax.samples.walk(8, height=1.5 + i / 10, representation=None, include_positions=True)
        for i in range(4)
    ]
    batch, keys = mocax.stack(clips), jax.random.split(KEY, 4)
    mesh, extreme = make_mesh(AxisType.Explicit), mocax.recipes.aimclr()[1]
    assert_sharded_like_one_device(
        lambda x, key: jax.vmap(extreme)(x, key=key), mesh, (batch, keys)
    )
    scenes = jax.tree.map(lambda x: np.stack([x, x[::-1]], axis=1), batch)
    present = np.array([[True, True], [True, False]] * 2)
    pipeline = mocax.AugmentationPipeline(
        [(mocax.mirror, 0.5, {}), (mocax.add_joint_position_noise, 1.0, {"sigma": 0.1})]
    )

    def augment(scenes, keys, present=None):
        def one(people, key, present):
            return pipeline(mocax.Scene(people, present), key=key, return_params=True)

        return jax.vmap(one)(scenes, keys, present)

    assert_sharded_like_one_device(augment, mesh, (scenes, keys))
    assert_sharded_like_one_device(
        lambda x, keys: pipeline.batch(x, key=keys, return_params=True),
        mesh,
        (mocax.Scene(scenes, present), keys),
    )
    assert_sharded_like_one_device(augment, mesh, (scenes, keys, present))


def partners_within_a_shard():
    clips = [mocax.MotionArrays(root_pos=np.full((2, 3), i, np.float32)) for i in range(12)]
    steps = [(mocax.mixup, 1.0, {"weight": 0.0, "align": False})]
    mix = jax.jit(lambda x: mocax.AugmentationPipeline(steps).batch(x, key=KEY, return_params=True))
    for axis_type, count in itertools.product((AxisType.Auto, AxisType.Explicit), (12, 4)):
        sharding = NamedSharding(make_mesh(axis_type), BY_CLIP)
        placed = jax.device_put(mocax.stack(clips[:count]), sharding)
        compiled = mix.lower(placed).compile()
        out, (record,) = compiled(placed)
        partners, rows = np.asarray(record.partner), np.arange(count)
        assert np.array_equal(np.asarray(out.root_pos)[:, 0, 0], partners)
        assert (partners != rows).all()
        # With one clip on each shard, a partner can only come from another.
        if count == 12:
            assert np.array_equal(partners // 3, rows // 3)
            assert_sharded(compiled, out, sharding)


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
    drawn, streamed = (
        dataset.resident().sample(KEY, 8, 10),
        next(iter(dataset.stream(8, 10, epoch=0))),
    )
    for sharding in map(by_clip, (AxisType.Auto, AxisType.Explicit)):
        resident = dataset.resident(mesh=sharding.mesh)
        sample = jax.jit(lambda x, key, s=sharding: x.sample(key, 8, 10, sharding=s))
        compiled = sample.lower(resident, KEY).compile()
        assert_sharded(compiled, compiled(resident, KEY), sharding)
        assert_same_leaves(compiled(resident, KEY), drawn)
        batch, raw = (
            next(iter(x.stream(8, 10, epoch=0, sharding=sharding))) for x in (dataset, plain)
        )
        arguments = resident.steps, np.uint32(0), raw, (raw.index, raw.index), sharding
        finish = jax.jit(streaming._augment, static_argnums=4)
        assert_sharded(finish.lower(*arguments).compile(), batch, sharding)
        assert_same_leaves(batch, streamed)
        backwards = mocax.AugmentationPipeline([mocax.reverse_time])
        assert_same_leaves(
            raw.augment(backwards, key=KEY), jax.device_get(raw).augment(backwards, key=KEY)
        )


if __name__ == "__main__":
    globals()[sys.argv[1]]()
