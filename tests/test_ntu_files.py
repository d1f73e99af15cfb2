"""NTU RGB+D files become scenes, whichever way their bodies come and go."""

import dataclasses
import random

import numpy as np
import pytest
from fuzzing import check_mutations
from keypoint_generator import IDS, body, ntu_text, write, write_ntu

import mocax
from mocax.io import formats
from mocax.io.ntu import read_columns

ACTOR, PARTNER = body(12, 0, sway=0.2), body(12, 1, x=1)
TEXT = ntu_text(
    [[(IDS[0], ACTOR[0])], [], [(IDS[1], PARTNER[2]), (IDS[0], ACTOR[2])]], newline="\n"
)


@pytest.fixture
def load_text(tmp_path):
    return lambda text, **options: mocax.load(write(tmp_path / "a.skeleton", text), **options)


def assert_points(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_a_file_gives_the_scene_that_the_public_constructors_would(load_text):
    scene = load_text(ntu_text([[(IDS[0], x)] for x in ACTOR], number="{:.17g}"))
    rig, scores = mocax.ready_skeleton("kinect25"), np.ones((12, 25))
    clip = mocax.from_keypoints(ACTOR, rig, confidence=scores, fps=30)
    expected = mocax.Scene(mocax.stack([clip, clip]), present=[[True] * 12, [False] * 12])
    assert scene == expected
    assert scene.people.joint_pos.dtype == np.float32


def tall(height, **options):
    return body(40, **options) * np.array([[[1, height, 1]]])


FURNITURE = body(40, 5, x=-2) * np.array([[[5, 1, 1]]])
# Each body comes with its first frame and its end. The expected bodies of each person are those
# that CTR-GCN's get_two_actors_points and PYSKL's gen_keypoint_array give for the same file.
CASTS = {
    "the larger is first, though the other moves more": (
        [(tall(0.9, sway=0.15), 0, 40), (tall(1.1, x=1, sway=0.01), 0, 40)],
        [[1], [0]],
    ),
    "11 frames make a ghost": ([(tall(1.2), 3, 14), (tall(1, x=1), 0, 40)], [[1], []]),
    "12 frames make a person": ([(tall(0.9), 3, 15), (tall(1, x=1), 0, 40)], [[1], [0]]),
    "a wide body is furniture": ([(FURNITURE, 0, 40), (tall(1), 0, 40)], [[1], []]),
    "wide frames add nothing": (
        [(np.concatenate([FURNITURE[:20], tall(0.9)[20:]]), 0, 40), (tall(1, x=1), 0, 40)],
        [[1], [0]],
    ),
    "new ids continue both": (
        [
            (tall(1.3), 0, 18),
            (tall(1.2, x=1), 0, 25),
            (tall(1.1), 20, 40),
            (tall(1, x=1), 26, 40),
            (tall(0.9, x=2), 0, 40),
        ],
        [[0, 2], [1, 3]],
    ),
}


def text_of(bodies):
    frames = [
        [(IDS[i], x[f]) for i, (x, *span) in enumerate(bodies) if f in range(*span)]
        for f in range(40)
    ]
    return ntu_text([random.Random(f).sample(x, len(x)) for f, x in enumerate(frames)])


@pytest.mark.parametrize("case", CASTS)
def test_the_two_people_are_those_of_ctr_gcn_and_pyskl(load_text, case):
    bodies, people = CASTS[case]
    expected = np.zeros((2, 40, 25, 3))
    for person, own in enumerate(people):
        for points, start, end in map(bodies.__getitem__, own):
            expected[person, start:end] = points[start:end]
    scene = load_text(text_of(bodies))
    assert_points(scene.people.joint_pos, expected)
    assert (scene.present == expected.any(axis=(2, 3))).all()


def test_room_for_more_people_keeps_the_bodies_that_are_no_actors(load_text):
    text = text_of([(FURNITURE, 0, 40), (tall(1), 0, 40), (tall(1, x=1), 5, 9)])
    assert load_text(text, num_people=4).present.sum(axis=1).tolist() == [40, 0, 40, 4]
    assert_points(load_text(text, num_people=1).people.joint_pos, [tall(1)])


@pytest.mark.parametrize(
    "bodies", [[(tall(1), 0, 5), (tall(1, x=1), 0, 4)], [(FURNITURE, 0, 40)] * 2]
)
def test_a_file_of_only_brief_or_lying_people_keeps_them(load_text, bodies):
    assert load_text(text_of(bodies)).present.any(axis=1).all()


def test_bodies_that_share_an_id_are_linked_by_their_poses(load_text):
    frames = [
        [(1, a), (1, b)][:: 1 - 2 * (f % 2)]
        for f, (a, b) in enumerate(zip(ACTOR, PARTNER, strict=True))
    ]
    assert_points(load_text(ntu_text(frames)).people.joint_pos, [ACTOR, PARTNER])


def test_lost_joints_are_missing_and_inferred_ones_less_certain(load_text):
    pose = ACTOR[0].copy()
    pose[3], pose[4, 1] = 0, np.nan
    scene = load_text(ntu_text([[(IDS[0], pose, [2, 1, 0] + [2] * 22)], [(IDS[0], 0 * pose)]]))
    assert scene.track("confidence")[0, 0, :6].tolist() == [1, 0.5, 0, 0, 0, 1]
    assert not scene.people.joint_pos[0, 0, 2:5].any()
    assert scene.present[0].tolist() == [True, False]


def test_numbers_are_read_exactly_as_float_reads_them():
    values = np.random.default_rng(0).normal(size=600) * 10.0 ** np.tile(np.arange(-6, 4), 60)
    words = [form.format(x) for form in ("{:.7g}", "{:.8f}", "{:.3f}", "{:E}") for x in values]
    words += ["0", "-0.0", "1.", ".5", "+1.5", "9.99999999", "0.123456789", "1e5", "-7"]
    starts = np.cumsum([0] + [len(x) + 1 for x in words])[:-1:3]
    read = read_columns(" ".join([*words, " " * 10]).encode(), starts, 3)
    assert read.tobytes() == np.array([*map(float, words)]).tobytes()


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " \n\n  "),
        TEXT.replace(" ", "\t"),
        TEXT.replace(".", ","),
        TEXT.rstrip(),
        f"\ufeff{TEXT}\x1a",
        TEXT.replace("277.419", "NaN"),
    ],
    ids=range(8),
)
def test_spacing_and_line_ends_make_no_difference(load_text, text):
    assert load_text(text) == load_text(TEXT)


def with_line(number, change):
    lines = TEXT.splitlines()
    lines[number - 1] = change(lines[number - 1])
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: expected the number of frames"),
        ("2\n0\n0\n", "nobody is seen"),
        ("0\n", "nobody is seen"),
        ("99999999\n0\n", "more than the limit of 500,000"),
        (TEXT[:-500], "line 8.: the file ends within a body"),
        (with_line(1, lambda _: "4"), "ends after 3 of its 4 frames"),
        (with_line(1, lambda _: "2"), "line 31: the file goes on after its 2 frames"),
        (with_line(2, lambda _: "2"), "line 2: it says 2 bodies, but 1 follow"),
        (with_line(4, lambda _: "20"), "line 4: expected 25, the number of joints"),
        (with_line(6, lambda x: x.partition(" ")[2]), "line 6: expected a joint's 12 fields"),
        ("\n" + with_line(7, lambda x: "x" + x), "line 8: 'x.*' is not a number"),
        (with_line(8, lambda x: x[:-1] + "7"), "line 8: expected a tracking state"),
        (with_line(9, lambda x: "1e99 " + x.partition(" ")[2]), "a number beyond"),
        ("\n" * 2_000_001, "limit of 2,000,000 lines"),
    ],
    ids=range(14),
)
def test_a_bad_file_is_named_with_its_cause(load_text, text, message):
    with pytest.raises(ValueError, match=rf"a\.skeleton[:,] .*{message}"):
        load_text(text)


def test_a_large_file_is_refused_unread(tmp_path, monkeypatch):
    path = write(tmp_path / "large.skeleton", "")
    with path.open("wb") as file:
        file.truncate(2**26 + 1)
    unread = [dataclasses.replace(entry, read=None) for entry in formats.FORMATS]
    monkeypatch.setattr(formats, "FORMATS", unread)
    with pytest.raises(ValueError, match=r"large\.skeleton: larger than the limit of 64 MiB"):
        mocax.load(path)


def test_a_damaged_file_loads_or_is_refused_by_name(tmp_path):
    assert check_mutations(write(tmp_path / "a.skeleton", TEXT), mocax.load, cases=200)


def test_options_apply_or_are_refused_by_name(tmp_path):
    path = write_ntu(tmp_path / "a.SKELETON", ACTOR)
    scene = mocax.load(path, None, include_positions=True, fps=15, up_axis="-y", dtype="f2")
    assert (scene.fps, scene.skeleton.world_up, scene.people.root_pos.dtype) == (15, "-y", "f2")
    for name, value in {
        "take": 0,
        "root": 0,
        "image_size": (4, 3),
        "position_space": "node",
    }.items():
        with pytest.raises(ValueError, match=f"{name}= does not apply to NTU RGB"):
            mocax.load(path, **{name: value})
    mocax.save(mocax.samples.walk(3), tmp_path / "walk.bvh")
    with pytest.raises(ValueError, match="num_people= does not apply to BVH"):
        mocax.load(tmp_path / "walk.bvh", num_people=2)


def test_the_labels_are_in_the_name():
    expected = {
        "label": 12,
        "setup": 1,
        "camera": 2,
        "performer": 3,
        "replication": 2,
        "action": 13,
    }
    assert mocax.ntu_labels("raw/S001C002P003R002A013.skeleton") == expected
    assert mocax.ntu_labels("handshake") is None
