"""Any cut of a HumanML3D take gives the rows that MDM slices from the stored file.

MDM's rules are those of `Text2MotionDatasetV2` in GuyTevet/motion-diffusion-model.
"""

import functools
import shutil

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import assert_close

import mocax

read = mocax.MotionDataset.from_humanml3d
SPEC = mocax.FeatureSpec("humanml3d")
KEY = jax.random.key(0)
# The row in which the walker below turns past 180 degrees, and the value of column 0 there. Both
# are from `process_file` in EricGuo5513/HumanML3D, whose other values equal ours to 1e-5.
FLIPPED_ROW, FLIPPED_VALUE = 128, 0.0125628


@functools.cache
def circling():
    """Someone who walks in a circle for ten seconds."""
    clip = mocax.retarget(mocax.samples.walk(200, fps=20), to=mocax.ready_skeleton("smpl22"))
    joints = np.asarray(mocax.forward_kinematics(clip))
    turns = Rotation.from_rotvec(np.linspace(0, 5, 200)[:, None] * (0, 1, 0)).as_matrix()
    pose = joints - joints[:, :1] * (1, 0, 1) + (-2, 0, 0)
    return mocax.prepare_humanml3d(np.float32(pose @ turns.mT), None)


@functools.cache
def stored():
    rows = np.array(mocax.to_humanml3d(circling()))
    assert rows[FLIPPED_ROW, 0] == pytest.approx(-FLIPPED_VALUE, abs=1e-5)
    rows[FLIPPED_ROW, 0] = FLIPPED_VALUE
    return rows


def add(root, name, rows, spans=("0.0#0.0",)):
    for folder, array in {"new_joint_vecs": rows, "new_joints": mocax.from_humanml3d(rows)}.items():
        (root / folder).mkdir(exist_ok=True)
        np.save(root / folder / name, array.squeeze() if folder == "new_joints" else array)
    (root / "texts").mkdir(exist_ok=True)
    (root / "texts" / f"{name}.txt").write_text("".join(f"walks#walk/VERB#{x}\n" for x in spans))


@pytest.fixture
def dataset(tmp_path):
    add(tmp_path, "a", stored(), ["0.0#0.0", "1.0#4.0", "5.0#12.0"])
    return read(tmp_path)


def rows_of(clip):
    rows, mask = SPEC(clip)
    return rows[mask]


def assert_stored_rows(batch):
    batch = jax.device_get(batch)
    for rows, mask, frames in zip(
        batch["features"], batch["mask"], batch.motion.source_frame, strict=True
    ):
        assert mask.any()
        assert_close(rows[mask], stored()[frames[mask].astype(int)], 1e-3)


def test_whole_clips_and_spans_are_slices_of_the_stored_rows(dataset):
    wanted = {"a": stored(), "a[20:80]": stored()[20:80], "a[100:199]": stored()[100:]}
    assert dataset.names == list(wanted)
    for name, rows in wanted.items():
        assert_close(rows_of(dataset[name]["motion"]), rows, 1e-3)


def test_so_are_windows_in_each_way_of_feeding(dataset, tmp_path):
    windows = dataset.filter(lambda sample: sample.name == "a").windows(50)
    assert_close(rows_of(windows[2]["motion"]), stored()[100:149], 1e-3)
    dataset.to_preprocessed(tmp_path / "train.npz")
    prepared = mocax.MotionDataset.from_preprocessed(tmp_path / "train.npz").transform(SPEC)
    assert_stored_rows(next(iter(prepared.stream(3, num_frames=33))))
    assert_stored_rows(dataset.transform(SPEC).resident().sample(KEY, 3, 33))


def test_the_recipe_draws_mdms_slices(dataset):
    recipe = mocax.recipes.motion_generation(mirror_prob=0)
    clips = dataset.transform(recipe).transform(SPEC.replace(num_frames=196)).resident()
    batch = clips.take(np.zeros(240, int), KEY)
    assert_stored_rows(batch)
    counts, starts = np.array(batch["mask"].sum(axis=1)), np.array(batch.motion.source_frame[:, 0])
    assert {*counts} == {192, 196}
    assert {*starts[counts == 196]} == {0, 1, 2, 3}
    # MDM's starts are uniform. A crop and then a trim would give these a fifth of the draws.
    assert 0.35 < np.isin(starts[counts == 192], (0, 1, 6, 7)).mean() < 0.65


def test_the_heading_follows_a_mirror(dataset):
    span = mocax.mirror(dataset["a[20:80]"]["motion"])
    whole = mocax.mirror(dataset["a"]["motion"])
    assert_close(rows_of(span), mocax.to_humanml3d(whole.joint_pos)[20:80], 1e-3)


def test_a_plain_function_that_turns_the_body_gets_a_new_heading(dataset):
    @mocax.handles_streams("root_pos", "joint_pos")
    def half_turn(clip):
        signs = np.float32([[-1, 1, -1]])
        return clip.replace(root_pos=clip.root_pos * signs, joint_pos=clip.joint_pos * signs[None])

    span = dataset["a[20:80]"]["motion"]
    turned = mocax.AugmentationPipeline([half_turn])(span, key=KEY)
    assert_close(rows_of(turned), rows_of(span.without_tracks()), 1e-3)


def test_other_clips_can_share_the_batch_and_be_projected(dataset):
    span = dataset["a[20:80]"]["motion"]
    rows, _ = SPEC.batch(mocax.stack([span, span.without_tracks()]))
    assert_close(rows[0, :60], stored()[20:80], 1e-3)
    assert_close(rows[1, :60], rows_of(span.without_tracks()), 1e-3)
    assert mocax.camera.random_view(span, key=KEY).dims == 2


def test_a_crop_of_a_decoded_clip_gives_its_rows():
    crop = mocax.center_crop(mocax.clip_from_humanml3d(stored()[:100]), num_frames=40)
    assert_close(rows_of(crop), stored()[30:69], 1e-3)
    assert_close(rows_of(mocax.clip_from_humanml3d(stored()[70:110])), stored()[70:109], 1e-3)


def test_so_does_a_crop_of_a_takes_joints():
    clip = mocax.from_keypoints(circling(), mocax.smpl_skeleton(22, world_up="+y"), fps=20)
    assert_close(rows_of(mocax.center_crop(clip, num_frames=40)), stored()[80:119], 1e-3)


@pytest.mark.parametrize("absent", ["new_joints", "new_joint_vecs"])
def test_the_samples_are_those_that_mdm_keeps(tmp_path, absent):
    for count in (1, 39, 40, 199):
        add(tmp_path, f"{count:06}", stored()[:count])
    add(tmp_path, "000200", np.vstack([stored(), stored()[-1:]]), ["0#0", "1#4"])
    add(tmp_path, "007975", np.nan * stored()[:50])
    add(tmp_path, "parts", stored()[:100], ["1#2.95", "1#3", "4#9"])
    add(tmp_path, "brief", stored()[:100], ["1#2"])
    shutil.rmtree(tmp_path / absent)
    dataset = read(tmp_path)
    assert dataset.names == ["000040", "000199", "parts[20:60]"]
    assert {"000001", "000039", "000200", "007975", "brief"} < dataset.skipped.keys()
    assert {"000039", "000200", "brief[20:40]"} < {*read(tmp_path, min_rows=2, max_rows=None).names}
    with pytest.raises(ValueError, match=r"no clip is left.*min_rows="):
        read(tmp_path, min_rows=500, max_rows=None)


@pytest.mark.parametrize(("folder", "count"), [("new_joints", 169), ("new_joint_vecs", 170)])
def test_the_published_sample_gives_its_own_rows(mocap, tmp_path, folder, count):
    shutil.copytree(mocap / "humanml3d" / folder, tmp_path / folder)
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/012314.txt").write_text("serves#x/X#0.0#0.0\ntosses#x/X#1.0#4.0")
    published, deviations = (
        np.load(mocap / "humanml3d" / x) for x in ("new_joint_vecs/012314.npy", "Std.npy")
    )
    whole, span = (rows_of(sample["motion"]) for sample in read(tmp_path))
    assert_close(whole[:80], published[:80], 1e-4)
    assert_close(whole / deviations, published[:count] / deviations, 0.1 if count < 170 else 1e-3)
    assert_close(span / deviations, published[20:80] / deviations, 1e-3)
