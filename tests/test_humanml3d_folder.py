"""Reading a folder in HumanML3D's layout."""

import functools

import jax
import numpy as np
import pytest
from corpora import frames_held

import mocax

read = functools.partial(mocax.MotionDataset.from_humanml3d, min_rows=1)
TEXT = (
    "a man turns left.#a/DET man/NOUN turn/VERB left/ADV#0.0#0.0\n"
    "he does step #2 in a café#he/PRON#nan#nan\n"
    "he stops#he/PRON stop/VERB#0.5#1.25\n"
    "he halts#he/PRON halt/VERB#0.5#1.25\n"
    "he ends#he/PRON end/VERB#1.5#9.0\n"
)


@functools.cache
def joints():
    clip = mocax.retarget(mocax.samples.walk(40), to=mocax.ready_skeleton("smpl22"))
    return mocax.prepare_humanml3d(np.asarray(mocax.forward_kinematics(clip)), None)


def add(root, name, length=40, text="walks#walk/VERB#0.0#0.0\n"):
    np.save(root / "new_joints" / f"{name}.npy", joints()[:length])
    (root / "texts" / f"{name}.txt").write_text(text, "utf-8")
    with (root / "train.txt").open("a") as file:
        file.write(f"{name}\n")


@pytest.fixture
def root(tmp_path):
    for name in ("new_joints", "texts"):
        (tmp_path / name).mkdir()
    add(tmp_path, "000001", text=TEXT)
    add(tmp_path, "000002", 30)
    return tmp_path


def captions(dataset):
    return {sample.name: sample["caption"] for sample in dataset}


def test_a_caption_with_a_span_belongs_to_that_span(root):
    dataset = read(root, "train")
    assert captions(dataset) == {
        "000001": ["a man turns left.", "he does step #2 in a café"],
        "000001[10:25]": ["he stops", "he halts"],
        "000001[30:39]": ["he ends"],
        "000002": ["walks"],
    }
    resident = dataset.resident()
    assert frames_held(resident, (3,)) == 70
    taken = resident.take(np.arange(4), jax.random.key(0))
    for batch in jax.device_get([*dataset.stream(4, shuffle=False), taken]):
        assert batch.motion.length.tolist() == [40, 16, 10, 30]
        assert np.array_equal(batch.motion.joint_pos[1, :16], joints()[10:26])
        assert dataset.caption_texts[batch["caption"][2]] == "he ends"
    assert sorted(map(len, dataset.split([0.5, 0.5], by=None))) == [1, 3]


def test_a_split_lists_its_clips_and_none_means_all(root):
    (root / "val.txt").write_text("000002")
    assert read(root, "val").names == ["000002"]
    assert len(read(root)) == 4
    with pytest.raises(ValueError, match=r"the splits here are \['train', 'val'\]"):
        read(root, "test")
    with pytest.raises(ValueError, match="must hold the folder texts"):
        read(root / "texts")


def test_vectors_are_decoded_with_the_frame_that_the_last_row_leads_to(root):
    (root / "new_joint_vecs").mkdir()
    for name in ("000001", "000002"):
        np.save(root / "new_joint_vecs" / name, mocax.to_humanml3d(joints()))
    np.testing.assert_allclose(read(root)["000002"]["motion"].joint_pos, joints(), atol=1e-4)


def test_mirror_copies_are_left_out_and_other_names_with_an_m_are_not(root):
    for name, length in {"M000002": 30, "Moonwalk": 30, "M000009": 30, "01": 20, "M01": 25}.items():
        add(root, name, length)
    with (root / "train.txt").open("a") as file:
        file.write("MMoonwalk\n")
    assert read(root, "train").names[3:] == ["000002", "Moonwalk", "M000009", "01", "M01"]
    with_copies = read(root, mirror_copies=True)
    for seed in range(5):
        names = with_copies.split([0.5, 0.5], by=None, seed=seed)[0].names
        assert ("000002" in names) == ("M000002" in names)
    assert "M000002" in with_copies.names


def test_any_kind_of_space_is_a_space(root):
    expected = captions(read(root, "train"))
    (root / "texts/000001.txt").write_text(TEXT.replace(" ", "\xa0\t"), "utf-8")
    assert captions(read(root, "train")) == expected


def test_captions_take_an_encoding(root):
    (root / "texts/000002.txt").write_text("向左走\n", "gbk")
    (root / "texts/000001.txt").write_text("跳\n", "gbk")
    expected = {"000001": ["跳"], "000002": ["向左走"]}
    dataset = read(root, "train", encoding="gbk")
    assert captions(dataset) == expected
    assert captions(dataset.with_captions(root / "texts", encoding="gbk")) == expected
    with pytest.raises(ValueError, match="encoding= is for a folder"):
        dataset.with_captions(encoding="gbk")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\r\n", "\r", " \n\n"])
def test_files_as_people_save_them_give_the_same(root, encoding, end):
    expected = captions(read(root, "train"))
    (root / "texts/000001.txt").write_bytes(TEXT.replace("\n", end).encode(encoding))
    names = ["000001", " 000002.npy", "000001"]
    (root / "train.txt").write_bytes(end.join(names).encode(encoding))
    assert captions(read(root, "train")) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("walks#walk/VERB#1.0", "a field is missing"),
        ("#walk/VERB#0#0", "it has no caption"),
        ("walks#walk/VERB#0,5#1", "'0,5' or '1' is not a number"),
    ],
)
def test_a_bad_line_is_named_and_can_be_skipped(root, line, cause):
    (root / "texts/000002.txt").write_text(f"fine#x#0#0\n\n{line}\n")
    with pytest.raises(ValueError, match=f"000002.txt, line 3: {cause}"):
        read(root)
    with pytest.warns(UserWarning, match="000002.txt, line 3"):
        assert read(root, skip_errors=True)["000002"]["caption"] == ["fine"]


@pytest.mark.parametrize("times", ["1.0#0.5", "2#3", "-1#1", "inf#inf", "1#nan"])
def test_a_span_with_no_frame_is_listed_and_left_out(root, times):
    (root / "texts/000002.txt").write_text(f"fine#x#0#0\n\nwalks#walk/VERB#{times}\n")
    dataset = read(root)
    assert dataset["000002"]["caption"] == ["fine"]
    assert "holds no frame" in dataset.skipped["texts/000002.txt, line 3"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: np.array([{}], object), "is pickled"),
        (lambda x: x[:, 0], r"shape \(40, 3\), and not floats of shape \(frames, 22, 3\)"),
        (lambda x: x[:0], "shape"),
        (lambda x: x[:, :21], "KIT-ML"),
        (lambda x: np.where(np.arange(40)[:, None, None] == 7, np.nan, x), "in frame 7"),
        (lambda x: 100 * x, "a human body in metres"),
    ],
)
def test_a_bad_motion_is_named_and_can_be_skipped(root, change, cause):
    np.save(root / "new_joints/000002.npy", change(joints()))
    with pytest.raises(ValueError, match=f"000002.npy .*{cause}"):
        read(root)
    with pytest.warns(UserWarning, match="000002"):
        assert list(read(root, skip_errors=True).skipped) == ["000002"]


def test_missing_cut_off_and_huge_files_are_all_named_at_once(root, monkeypatch):
    add(root, "000003")
    add(root, "000004", text="\n")
    monkeypatch.setattr("mocax.data.captions.MAX_CAPTION_BYTES", 100)
    (root / "texts/000002.txt").unlink()
    (path := root / "new_joints/000003.npy").write_bytes(path.read_bytes()[:500])
    causes = "1.txt is larger.*2.txt cannot be read.*3.npy is cut off.*4.txt holds no caption"
    with pytest.raises(ValueError, match=f"(?s){causes}"):
        read(root, "train", skip_errors=True)
    (root / "train.txt").write_text("000001\n../000002\n")
    with pytest.raises(ValueError, match=r"train\.txt, line 2: .* is not the bare name"):
        read(root, "train")
