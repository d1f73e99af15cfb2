"""The temporary files of a killed writer are removed, and those of a running one are not."""

import os
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import mocax
from mocax.base import files
from mocax.cli import app

WALK = mocax.samples.walk(4)
# It runs the module as a script would, since importing the package takes seconds.
KILLED_WRITER = """
import os, pathlib, runpy, sys
with runpy.run_path(sys.argv[1])["atomic_write"](pathlib.Path(sys.argv[2]), overwrite=True):
    os.kill(os.getpid(), 9)
"""


def kill_while_writing(target):
    done = subprocess.run([sys.executable, "-c", KILLED_WRITER, files.__file__, target])
    assert done.returncode == -signal.SIGKILL
    assert len([*target.parent.glob(".*.tmp")]) == 1


def names(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_the_next_command_cleans_up_even_if_it_writes_nothing(tmp_path, flags):
    mocax.save(WALK, tmp_path / "a.bvh")
    arguments = ["convert", str(tmp_path / "a.bvh"), str(tmp_path / "out")]
    CliRunner().invoke(app, arguments)
    kill_while_writing(tmp_path / "out/a.bvh")
    CliRunner().invoke(app, arguments + flags)
    assert names(tmp_path / "out") == {"a.bvh"}


def test_the_first_save_into_a_folder_cleans_up(tmp_path):
    kill_while_writing(tmp_path / "a.bvh")
    mocax.save(WALK, tmp_path / "b.bvh")
    assert names(tmp_path) == {"b.bvh"}


def test_a_running_writer_keeps_its_draft(tmp_path):
    with files.atomic_write(tmp_path / "a", overwrite=False) as file:
        file.write(b"whole")
        files.remove_abandoned_drafts(tmp_path)
    assert (tmp_path / "a").read_bytes() == b"whole"


@pytest.mark.parametrize("writer", ["", "00000000-999999999-"], ids=["unnamed", "another machine"])
def test_other_drafts_go_after_a_day_and_the_users_files_never(tmp_path, writer):
    draft, mine = tmp_path / f".0123abcd.{writer}{'0' * 32}.tmp", tmp_path / ".notes.tmp"
    for path in (draft, mine):
        path.touch()
    files.remove_abandoned_drafts(tmp_path)
    assert names(tmp_path) == {draft.name, mine.name}
    for path in (draft, mine):
        os.utime(path, (0, path.stat().st_mtime - 25 * 3600))
    files.remove_abandoned_drafts(tmp_path)
    assert names(tmp_path) == {mine.name}
