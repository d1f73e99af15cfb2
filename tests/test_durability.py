"""Whatever stops a write, what was stored before still opens whole, and writing again works.

A corpus may also be larger than the memory that the process is allowed.
"""

import contextlib
import errno
import itertools
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from corpora import actor, save
from interrupted_writes import KINDS
from support import run_script
from typer.testing import CliRunner

import mocax
from mocax.cli import app

PAGE = 4096


@pytest.mark.parametrize("sabotage", ["kill_at", "fill_disk_at"])
@pytest.mark.exhaustive
def test_each_kind_of_write_stopped_at_each_point(tmp_path, sabotage):
    run_script("interrupted_writes.py", tmp_path, sabotage)


@pytest.fixture
def disk(tmp_path):
    """A real file system of 1 MiB."""
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small tmpfs cannot be mounted here; that needs Linux and root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@contextlib.contextmanager
def nearly_full(disk, free_pages):
    (filler := disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - free_pages * PAGE))
    yield
    filler.unlink()


def convert(folder, version):
    arguments = ["convert", folder / "a.bvh", folder / "out/a.bvh", "--fps", version, "--overwrite"]
    if (result := CliRunner().invoke(app, [*map(str, arguments)])).exit_code:
        assert os.strerror(errno.ENOSPC) in " ".join(result.output.split())
        raise OSError(errno.ENOSPC, result.output)


def read_converted(folder):
    clip = mocax.load(folder / "out/a.bvh")
    assert clip.frame_count == 2
    return {clip.fps}


@pytest.mark.parametrize(("write", "read"), [*KINDS, (convert, read_converted)])
def test_a_full_disk_loses_nothing_that_was_stored(disk, write, read):
    for name in "ab":
        save(mocax.trim(actor(0).replace(length=2)), disk / f"{name}.bvh")
    write(disk, 1)
    for free_pages in itertools.count():
        with nearly_full(disk, free_pages):
            try:
                write(disk, 2)
                break
            except OSError as error:
                cause = error.errno
            assert (cause, read(disk)) == (errno.ENOSPC, {1}), free_pages
            assert not list(disk.rglob("*.tmp"))
    assert (free_pages > 0, read(disk)) == (True, {2})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.exhaustive
def test_a_corpus_streams_with_less_spare_memory_than_its_size(tmp_path):
    clip = mocax.MotionArrays(
        root_pos=np.ones((1024, 3), np.float32), joint_pos=np.ones((1024, 64, 3), np.float32)
    )
    mocax.MotionDataset.from_clips([clip] * 360).to_preprocessed(path := tmp_path / "large.npz")
    spare = path.stat().st_size // 2**20 // 3
    result = json.loads(run_script("capped_stream.py", path, "RLIMIT_AS", spare))
    path.unlink()
    assert result["frames"] == 360 * 1024
    assert result["peak"] - result["before"] < spare
