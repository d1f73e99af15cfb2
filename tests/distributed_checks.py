"""Run by test_distributed.py, in processes of their own. Importing it starts no back end."""

import json
import sys

import jax
import numpy as np
from corpora import Height
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import mocax


def make_dataset(count):
    clips = [mocax.samples.walk(8 + i, height=1.5 + i / 50) for i in range(count)]
    return mocax.MotionDataset.from_clips(clips, labels=range(count)).transform(Height())


def by_clip(axis_type=AxisType.Auto):
    mesh = jax.make_mesh((jax.device_count(),), ("data",), axis_types=(axis_type,))
    return NamedSharding(mesh, PartitionSpec("data"))


def assert_replicas_get_the_whole_batch(dataset):
    mesh = jax.make_mesh((2, 1), ("model", "data"), axis_types=(AxisType.Auto,) * 2)
    sharding = NamedSharding(mesh, PartitionSpec("data"))
    batches = dataset.stream(4, 6, shuffle=False, sharding=sharding)
    assert [x.index.addressable_data(0).tolist() for x in batches] == [[0, 1, 2, 3], [4, 5, 6]]


def one_of_two_processes(port, process):
    jax.distributed.initialize(
        f"127.0.0.1:{port}", 2, int(process), coordinator_bind_address=f"127.0.0.1:{port}"
    )
    dataset = make_dataset(7).transform(mocax.AugmentationPipeline([(mocax.mirror, 0.5, {})]))
    batches = list(dataset.stream(4, 6, sharding=by_clip()))
    assert [batch.motion.root_pos.shape for batch in batches] == [(4, 6, 3)] * 2
    assert_replicas_get_the_whole_batch(dataset)
    print(json.dumps([x for batch in batches for x in batch.index.addressable_data(0).tolist()]))


def started_no_back_end(sample):
    sample.data["is_clean"] = not jax._src.xla_bridge.backends_are_initialized()
    sample.data["is_confined"] = jax.config.jax_platforms == "cpu"
    sample.data["has_settings"] = jax.config.jax_default_prng_impl == "rbg"
    sample.data["third"] = 1 / 3
    return sample


def workers(folder):
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_prng_impl", "rbg")
    prepared = mocax.preprocess_directory(folder, f"{folder}/train.npz")
    dataset = mocax.MotionDataset.from_preprocessed(prepared).transform(started_no_back_end)
    dataset = dataset.transform(mocax.AugmentationPipeline([(mocax.mirror, 0.5, {})]))
    alone = list(dataset.stream(4, 10, num_epochs=4, epoch=0))
    running = iter(dataset.stream(4, 10, num_epochs=4, num_workers=2))
    batches = [next(running) for _ in range(3)]
    state = json.loads(json.dumps(running.get_state()))
    running.close()
    restored = iter(dataset.stream(4, 10, num_epochs=4, num_workers=2))
    restored.set_state(state)
    batches += restored
    assert [batch.motion for batch in batches] == [batch.motion for batch in alone]
    assert all(batch["is_clean"].all() and batch["is_confined"].all() for batch in batches)
    assert all(x["has_settings"].all() and x["third"].dtype == "float64" for x in batches)


def scenes_with_signals(folder):
    """A scene's root is at x = its label, so the mixed motion shows its own soft label."""

    def scene(number):
        points = np.full((4 + number, 2, 3), [number, 1.0, 0.0])
        person = mocax.from_keypoints(points, fps=30)
        person = person.with_track(
            "mel", np.full(10 * len(points) // 3, 1.0 * number), "signal", rate=100
        )
        return mocax.Scene(mocax.stack([person] * (1 + number % 2)))

    dataset = mocax.MotionDataset.from_clips(map(scene, range(7)), labels=range(7))
    dataset = dataset.transform("motion", lambda x: x.people.root_pos[0], "ball", kind="point")
    dataset = mocax.MotionDataset.from_preprocessed(dataset.to_preprocessed(f"{folder}/scenes.npz"))
    mix = (mocax.mixup, 1, {"weight": mocax.Uniform(0.2, 0.8), "align": False})
    dataset = dataset.transform(mocax.AugmentationPipeline([mix]))
    auto, explicit = map(by_clip, (AxisType.Auto, AxisType.Explicit))
    resident = dataset.resident(mesh=explicit.mesh)
    for batch in [
        *dataset.stream(8, 3, sharding=auto, num_workers=1),
        resident.take(np.arange(8), jax.random.key(0), 3, sharding=explicit),
    ]:
        labels, batch = np.asarray(batch.soft_labels()), jax.device_get(batch)
        assert batch.valid.tolist() == [True] * 7 + [False]
        assert ((labels > 0).sum(axis=1) == 2).sum() >= 6
        people = batch.motion.people
        for shown in (people.root_pos[:, 0, 0], people.track("mel")[:, 0], batch["ball"][:, 0]):
            np.testing.assert_allclose(labels[:7] @ np.arange(7), shown[:7, 0], atol=1e-5)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
