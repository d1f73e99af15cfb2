"""Run by test_durability.py. It forks a writer for each point at which a write can be cut off."""

import itertools
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
from corpora import Height, actor, save

import mocax

PREPARED = "train.npz"


def prepare(folder, version):
    mocax.preprocess_directory(folder, folder / PREPARED, labels=lambda _: version, overwrite=True)


def read_prepared(folder):
    dataset = mocax.MotionDataset.from_preprocessed(folder / PREPARED)
    assert [x["motion"] for x in dataset] == [x["motion"] for x in mocax.MotionDataset(folder)]
    return {sample["label"] for sample in dataset}


def preprocess(loader):
    return lambda folder, version: mocax.MotionDataset(folder).run_preprocess(
        Height(loader, float(version)), overwrite=True
    )


def read_heights(folder):
    samples = mocax.MotionDataset(folder, keys=["height"])
    return {*np.concatenate([x["height"] / x["motion"].root_pos[:, 1] for x in samples])}


def write(folder, version):
    with mocax.ChannelWriter(folder, "truth", "bin") as writer:
        writer.add(np.full(4, version), "a", frame=0, overwrite=True)


def read_written(folder):
    return {*mocax.MotionDataset(folder)["a"]["truth"].values.ravel()}


KINDS = [
    (prepare, read_prepared),
    *((preprocess(loader), read_heights) for loader in ("npy", "npys", "bin")),
    (write, read_written),
]


def kill_at(step):
    """Die just before the `step`th change to the disk."""
    steps = itertools.count()

    def hook(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_change = is_write or event in ("os.rename", "os.remove", "os.rmdir")
        if is_change and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def fill_disk_at(step):
    """Have the system refuse to let a file grow, as a full disk does, ever later."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3**step, 3**step))


def finishes(write, folder, sabotage, step):
    if not (child := os.fork()):
        status = 2
        try:
            sabotage(step)
            write(folder, 2)
            status = 0
        except OSError:
            status = 1
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 1 if sabotage is fill_disk_at else -signal.SIGKILL), status
    return status == 0


def check(root, sabotage):
    for number, (write, read) in enumerate(KINDS):
        before = root / str(number)
        for name in "ab":
            save(mocax.trim(actor(0).replace(length=2)), before / f"{name}.bvh")
        write(before, 1)
        for step in itertools.count():
            folder = Path(shutil.copytree(before, root / f"{number}-{step}"))
            if finishes(write, folder, sabotage, step):
                break
            assert read(folder) in ({1}, {2}), (number, step)
            write(folder, 2)
            assert read(folder) == {2}, (number, step)
            assert not list(folder.glob(".*.tmp"))
        assert (step > 1, read(folder)) == (True, {2})


if __name__ == "__main__":
    check(Path(sys.argv[1]), globals()[sys.argv[2]])
