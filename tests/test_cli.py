"""`mocax demo`, and the benchmark script."""

import re

import matplotlib.image
import numpy as np
import pytest
import throughput
from typer.testing import CliRunner

import mocax
from mocax.cli import app
from mocax.cli.preview import cut_windows
from mocax.cli.workloads import pipeline_jobs

SMALL = ["--batch-size", "4", "--frames", "16"]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def demo(*arguments):
    return CliRunner().invoke(app, ["demo", *SMALL, *map(str, arguments)])


def test_with_no_folder_it_draws_generated_clips_and_replaces_nothing(tmp_path):
    (tmp_path / "mocax-demo.png").write_text("mine")
    result = demo()
    assert re.search(r"Augmented [\d,]+ clips a second on device \w+", result.output)
    assert (tmp_path / "mocax-demo.png").read_text() == "mine"
    red, _, blue, _ = matplotlib.image.imread(tmp_path / "mocax-demo-2.png").T
    assert min((red > blue + 0.5).sum(), (blue > red + 0.4).sum()) > 500


def test_a_folder_is_searched_and_what_is_left_out_is_named(tmp_path):
    (tmp_path / "nested").mkdir()
    for name, fps in {"a $x^$.bvh": 30, "b.bvh": 30, "fast.bvh": 60}.items():
        mocax.samples.walk(12, fps=fps).to_bvh().write(tmp_path / name)
    (tmp_path / "b.bvh").rename(tmp_path / "nested/b.BVH")
    (tmp_path / "broken.bvh").write_text("HIERARCHY")
    (tmp_path / "._a.bvh").write_bytes(b"\0\5")
    result = demo(tmp_path, "--output", "out/picture.png")
    assert result.exit_code == 0
    assert "Loaded 2 of 4 clips" in result.output
    assert re.search(r"skipped .*broken\.bvh, line 1.*\nskipped fast: another", result.output)
    assert (tmp_path / "out/picture.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["."], "holds no BVH, FBX, .* file"),
        (["--fps", "120"], "name a folder"),
        (["--output", "taken.png"], "--overwrite"),
        (["--output", "clip.bvh", "--overwrite"], "must end in"),
    ],
)
def test_errors_are_one_line(tmp_path, arguments, message):
    (tmp_path / "taken.png").touch()
    result = demo(*arguments)
    assert result.exit_code == 1
    assert re.fullmatch(f"error: .*{message}.*\n", result.output)


def test_windows_come_from_each_clip_in_turn():
    windows = cut_windows([mocax.samples.walk(50), mocax.samples.wave(6)], 4, 10)
    spans = [np.take(window.source_frame, [0, -1]).tolist() for window in windows]
    assert spans == [[10, 19], [0, 5], [30, 39], [0, 5]]


def test_the_benchmark_times_the_peer_mocax_the_floor_and_compilation():
    windows = throughput.load_windows(None, count=2, frames=8)
    seconds = throughput.measure(next(pipeline_jobs(windows, 8)), windows, rounds=1)
    assert set(seconds) == {"peer", "mocax", "floor", "compile"}
