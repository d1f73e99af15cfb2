"""Run by test_distributed.py, in processes of their own. Importing it starts no back end."""

import json
import sys

import jax
from corpora import Height
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import mocax


def make_dataset(count):
    clips = [mocax.samples.walk(8 + i, height=1.5 + i / 50) for i in range(count)]
    return mocax.MotionDataset.from_clips(clips, labels=range(count)).transform(Height())


def by_clip(axis_type=AxisType.Auto):
    mesh = jax.make_mesh((jax.device_count(),), ("data",), axis_types=(axis_type,))
    return NamedSharding(mesh, PartitionSpec("data"))


def one_of_two_processes(port, process):
    jax.distributed.initialize(
        f"127.0.0.1:{port}", 2, int(process), coordinator_bind_address=f"127.0.0.1:{port}"
    )
    dataset = make_dataset(7).transform(mocax.AugmentationPipeline([(mocax.mirror, 0.5, {})]))
    batches = list(dataset.stream(4, 6, sharding=by_clip()))
    assert [batch.motion.root_pos.shape for batch in batches] == [(4, 6, 3)] * 2
    print(json.dumps([x for batch in batches for x in batch.index.addressable_data(0).tolist()]))


def started_no_back_end(sample):
    sample.data["is_clean"] = not jax._src.xla_bridge.backends_are_initialized()
    sample.data["is_confined"] = jax.config.jax_platforms == "cpu"
    return sample


def workers(folder):
    prepared = mocax.preprocess_directory(folder, f"{folder}/train.npz")
    dataset = mocax.MotionDataset.from_preprocessed(prepared).transform(started_no_back_end)
    dataset = dataset.transform(mocax.AugmentationPipeline([(mocax.mirror, 0.5, {})]))
    alone = list(dataset.stream(4, 10, num_epochs=4))
    running = iter(dataset.stream(4, 10, num_epochs=4, num_workers=2))
    batches = [next(running) for _ in range(3)]
    state = json.loads(json.dumps(running.get_state()))
    running.close()
    restored = iter(dataset.stream(4, 10, num_epochs=4, num_workers=2))
    restored.set_state(state)
    batches += restored
    assert [batch.motion for batch in batches] == [batch.motion for batch in alone]
    assert all(batch["is_clean"].all() and batch["is_confined"].all() for batch in batches)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
