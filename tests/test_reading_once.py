"""What is read or worked out only once must give what it would give each time."""

import collections
import concurrent.futures
import hashlib
from pathlib import Path

import numpy as np
import pytest
from corpora import NAMES, actor, save
from loading import mocax_caches

import mocax
from mocax.data.reading.rigs import stood_up
from mocax.rigging import posture
from mocax.rigging.infer import observed_body
from mocax.skeleton.axes import parse_axis


@pytest.fixture(scope="module")
def lookalikes(tmp_path_factory):
    """Files that share a header but not a motion, and files that share names but not bones."""
    walk, y, z = actor(0), parse_axis("+y"), parse_axis("+z")
    rig = walk.skeleton
    slides = rig.offsets * np.linspace(1, 1.2, walk.frame_count)[:, None, None]
    flipped = rig.replace(offsets=rig.offsets * [-1, 1, 1])
    clips = [
        walk,
        stood_up(walk, y, z, rig),
        stood_up(walk, y, z, None),
        walk.replace(joint_trans=slides),
        walk.replace(skeleton=flipped),
        actor(1),
    ]
    folder = tmp_path_factory.mktemp("lookalikes")
    for index, clip in enumerate(clips):
        save(clip, folder / f"{index}.bvh")
    return sorted(folder.iterdir())


def test_a_clip_does_not_depend_on_what_was_loaded_before_or_beside_it(lookalikes):
    caches, alone = mocax_caches(), []
    for path in lookalikes:
        for cache in caches:
            cache.cache_clear()
        alone.append(mocax.load(path))
    assert [clip.skeleton.world_up for clip in alone[:3]] == ["+y", "+z", "+z"]
    assert alone[4].skeleton.lr_pairs == tuple(x[::-1] for x in alone[0].skeleton.lr_pairs)
    assert [*map(mocax.load, lookalikes[::-1])] == alone[::-1]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert [*pool.map(mocax.load, lookalikes * 4)] == alone * 4


def test_changing_a_clips_bones_in_place_reaches_no_later_clip(lookalikes):
    first = mocax.load(lookalikes[0], dtype=np.float64).skeleton
    expected = first.bone_offsets.copy()
    for bones in (first.offsets, first.end_site_offsets):
        bones.flags.writeable = True
        bones[:] = 7
    again = mocax.load(lookalikes[0], dtype=np.float64).skeleton
    np.testing.assert_array_equal(again.bone_offsets, expected)


def test_a_known_header_hides_no_fault_and_shifts_no_line_number(lookalikes, tmp_path):
    lines, path = lookalikes[0].read_text().splitlines(), tmp_path / "bad.bvh"
    for titles in (0, 2):
        path.write_text("\n".join(["MOTION"] * titles + lines[:-1] + ["1 2 3"]))
        with pytest.raises(ValueError, match=f"line {len(lines) + titles}: 3 values"):
            mocax.load(path)


@pytest.mark.parametrize("index", [0, 3], ids=["rigid", "sliding"])
def test_inference_sees_the_positions_of_forward_kinematics(lookalikes, index):
    clip = mocax.load(lookalikes[index], dtype=np.float64)
    nodes = mocax.forward_kinematics(clip, position_space="node")[:, clip.skeleton.bone_nodes]
    np.testing.assert_allclose(observed_body(clip).positions, nodes, atol=1e-12)


@pytest.mark.parametrize("count", [1, 2, 8, 11])
def test_the_quick_quantiles_are_numpys(count):
    values, shares = np.random.default_rng(count).normal(size=(count, 3)), (0, 0.1, 0.5, 0.7, 1)
    expected = np.quantile(values, shares, axis=0)
    np.testing.assert_allclose(posture._quantiles(values, *shares), expected, atol=1e-14)


@pytest.mark.parametrize("prepare", [False, True])
def test_each_file_of_a_folder_is_opened_once(folder, monkeypatch, prepare):
    # Some files then vote on the rig, and others do not.
    monkeypatch.setattr("mocax.data.reading.rigs.SAMPLE_FILES", 3)
    opened, real_open = collections.Counter(), Path.open

    def counted(path, *args, **kwargs):
        opened[path] += 1
        return real_open(path, *args, **kwargs)

    monkeypatch.setattr(Path, "open", counted)
    if prepare:
        mocax.preprocess_directory(folder, folder / "all.npz")
    else:
        mocax.MotionDataset(folder)
    assert [opened[folder / f"{name}.bvh"] for name in NAMES] == [1] * len(NAMES)


@pytest.mark.parametrize("options", [{}, {"target_skeleton": "mixamo"}])
def test_one_up_axis_for_many_smpl_files_is_checked_on_one_reading(tmp_path, monkeypatch, options):
    for index in range(2):
        body = mocax.retarget(actor(index), to=mocax.ready_skeleton("smpl22"))
        save(body, tmp_path / f"{index}.npz")
    reads, real_read = collections.Counter(), Path.read_bytes

    def counted(path):
        reads[path.name] += 1
        return real_read(path)

    monkeypatch.setattr(Path, "read_bytes", counted)
    assert len(mocax.MotionDataset(tmp_path, up_axis="+y", **options)) == 2
    assert (reads["0.npz"], reads["1.npz"]) == (1, 1)
    with pytest.raises(ValueError, match=r"shows that \+y is up"):
        mocax.MotionDataset(tmp_path, up_axis="+z", **options)


def test_a_file_that_votes_keeps_its_warning_and_its_digest(folder):
    path = folder / "01_01.bvh"
    path.write_text(path.read_text().replace("Frames: 12", "Frames: 11"))
    with pytest.warns(UserWarning, match="declares 11 frames") as notes:
        dataset = mocax.MotionDataset(folder)
    assert len(notes) == 1
    reading = repr((None, dataset.skeleton.num_joints, 30.0, None, 1.0, False)).encode()
    expected = hashlib.sha256(path.read_bytes() + reading).hexdigest()[:32]
    assert dataset.store.source.digests[0] == expected


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"parents": (-1, 0)}, "joint_names has"),
        ({"lr_pairs": [(1, 99)]}, "holds 99"),
        ({"euler_orders": "ZZZ"}, "euler_orders must be"),
        ({"offsets": np.zeros((2, 3))}, "offsets must have shape"),
        ({"end_sites": ()}, "end_site_offsets must have shape"),
        ({"world_up": "+x"}, "must be horizontal"),
        ({"reflections": ("-x+y+z",)}, "reflections has 1"),
        ({"feet": [(99,)]}, "no joint 99"),
    ],
)
def test_replacing_one_field_of_a_rig_runs_the_checks_that_read_it(changes, cause):
    with pytest.raises(ValueError, match=cause):
        actor(0).skeleton.replace(**changes)
