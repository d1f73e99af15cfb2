"""Captions and labels that say left or right, in samples, streams and on the device."""

import collections

import jax
import numpy as np
import pytest
from corpora import NAMES

import mocax
from mocax.data.channels.store import Store
from mocax.text import side_pairs, swap_sides

Dataset, Pipeline, KEY = mocax.MotionDataset, mocax.AugmentationPipeline, jax.random.key(0)
MIRROR = {"lr_joint_pairs": [], "lateral_axis": "+x"}
COIN = (mocax.mirror, 0.5, MIRROR)
MIX = (mocax.mixup, 0.8, {"weight": mocax.Uniform(0.2, 0.8), "align": False})
SIDES = ["right", "left"]


def standing_at(x, length=6):
    """At x = 1 it is on the left."""
    return mocax.MotionArrays(root_pos=np.full((length, 3), [x, 0, 0], np.float32), fps=10)


def flip(clip):
    return mocax.mirror(clip, **MIRROR)


def side_and_number(texts):
    return [[-1.0 + 2 * ("left" in text), float(text[-1])] for text in texts]


@pytest.fixture
def dataset():
    """Clip i has 1 + i % 3 captions. One has been mirrored before it came into the dataset."""
    clips = [standing_at(-1 + 2 * (i % 2)) for i in range(7)] + [flip(standing_at(-1))]
    captions = {f"clip {i}": [f"{SIDES[i % 2]} {n}" for n in range(1 + i % 3)] for i in range(8)}
    dataset = Dataset.from_clips(clips, labels=SIDES * 4)
    return dataset.with_captions(captions, encode=side_and_number)


def assert_sides_fit(batch):
    batch = jax.device_get(batch)
    x = batch.motion.root_pos[:, 0, 0]
    assert batch["caption"][:, 0].tolist() == x.tolist()
    assert batch["label"].tolist() == (x < 0).tolist()


@pytest.mark.parametrize(
    ("text", "image"),
    [
        ("Left foot, then RIGHT foot, then left.", "Right foot, then LEFT foot, then right."),
        ("the leftmost one steps rightward", "the rightmost one steps leftward"),
        ("a right-handed swing with the lefthand", "a left-handed swing with the righthand"),
        ("wave_left_02", "wave_right_02"),
        ("LeftKick thenRight", "RightKick thenLeft"),
        ("Clockwise, then counterclockwise", "Counterclockwise, then clockwise"),
        ("turns right after jumping", "turns left after jumping"),
        ("steps right before sitting", "steps left before sitting"),
        ("walks to the right away from it", "walks to the left away from it"),
        ("turns right into a hallway", "turns left into a hallway"),
        ("sways left and right before sitting", "sways right and left before sitting"),
        ("crosses legs right over left", "crosses legs left over right"),
        ("a person has left arm raised", "a person has right arm raised"),
        ("lifts the right back leg", "lifts the left back leg"),
        ("stands up right foot first", "stands up left foot first"),
        ("turns left the whole time", "turns right the whole time"),
        ("turns 90 degrees right on his right foot", "turns 90 degrees left on his left foot"),
        ("turns around right on one foot", "turns around left on one foot"),
        ("takes two steps right after that", "takes two steps left after that"),
        ("turns his head slowly right at the end", "turns his head slowly left at the end"),
        ("reaches as far right as he can", "reaches as far left as he can"),
        ("is left of the table", "is right of the table"),
        ("drifts right as they walk", "drifts left as they walk"),
        ("sways right and left standing", "sways left and right standing"),
        ("walks at a slight right angle", "walks at a slight left angle"),
        ("stands upright, right away turns left", "stands upright, right away turns right"),
    ],
)
def test_sides_are_swapped_both_ways(text, image):
    assert (swap_sides(text), swap_sides(image)) == (image, text)


@pytest.mark.parametrize(
    ("text", "image"),
    [
        ("runs counter-clockwise", "runs clockwise"),
        ("COUNTER CLOCK WISE", "CLOCKWISE"),
        ("An anticlockwise circle", "A clockwise circle"),
        ("Anti-Clockwise", "Clockwise"),
    ],
)
def test_every_spelling_of_counterclockwise_is_known(text, image):
    assert swap_sides(text) == image


@pytest.mark.parametrize(
    "text",
    [
        "stands upright, in a bright light, frightened by a cleft in the leftovers",
        "turns right away",
        "stands back up right after falling",
        "stops right after the jump",
        "falls and gets right back up",
        "holds it right in front of the chest",
        "bends the knees at a right angle",
        "stumbles and tries to right himself",
        "sits up right.",
        "carries on where he left off",
        "waves at someone who has left",
        "the arms are left hanging",
        "a man stood up and left the room",
        "pushed and left standing",
        "is hit, and gets left lying on the floor",
        "someone left something on the ground",
        "nothing is left of the cake",
        "looks right at the camera",
        "turns around right after landing",
        "is all right after the fall",
        "",
    ],
)
def test_words_that_name_no_side_stay(text):
    assert swap_sides(text) == text


def test_class_names_are_paired_as_they_are_spelt():
    names = ["walk", "Wave left", "wave right", "clockwise", "anticlockwise", "kick_left"]
    pairs = {"Wave left": "wave right", "clockwise": "anticlockwise"}
    both_ways = pairs | {y: x for x, y in pairs.items()}
    assert side_pairs(names) == both_ways | {"kick_left": "kick_right"}


# The names are those of Bandai Namco's sets, 100STYLE, HDM05 and Jester, or in their styles.
@pytest.mark.parametrize(
    "pair",
    [
        ("dataset-2_wave-left-hand", "dataset-2_wave-right-hand"),
        ("swipe_left", "Swipe Right"),
        ("waveLeft", "waveRight"),
        ("swipeleft", "swiperight"),
        ("SpinClock", "SpinAntiClock"),
        ("Turning_Hand_Clockwise", "Turning_Hand_Counterclockwise"),
        ("Rotation CW", "Rotation CCW"),
        ("walkLeftCircle4StepsLstart", "walkRightCircle4StepsRstart"),
        ("cartwheelLHandStart1Reps", "cartwheelRHandStart1Reps"),
        ("RUN_L", "RUN_R"),
    ],
)
def test_real_class_names_find_their_partners(pair):
    steps = ["walk2StepsLstart", "walk2StepsRstart"]
    both = dict([pair, pair[::-1], steps, steps[::-1]])
    assert side_pairs([*pair, *steps, "squat3Reps", "RUN_F"]) == both


@pytest.mark.parametrize(
    "names",
    [
        ["upright", "sit_upright", "all right", "AllRight", "bright", "leftovers", "copyright"],
        ["shake head left and right", "check the clock", "CW", "x7cw_Ab9", "R", "throwFarR"],
        [*"ABCKLMRS"],
        [f"letter_{x}" for x in "aelr"],
    ],
)
def test_class_names_that_show_no_side_get_no_partner(names):
    assert side_pairs(names) == {}


def test_short_forms_lack_a_partner_where_they_are_clearly_sides():
    assert side_pairs(["draw_circle_CW"]) == {"draw_circle_CW": "draw_circle_CCW"}
    assert side_pairs(["kick_L", "kick_R", "throwFarR"])["throwFarR"] == "throwFarL"


def test_sides_follow_no_mirror_one_and_two_without_samples(dataset, monkeypatch):
    monkeypatch.delattr(Store, "base_sample")
    twice = dataset.transform(Pipeline([COIN, COIN]))
    for batch in (*twice.stream(32, num_epochs=4), twice.resident().sample(KEY, 32)):
        assert 0 < batch["mirrored"].sum() < 32
        assert_sides_fit(batch)
    assert_sides_fit(batch.augment(Pipeline([COIN]), key=KEY))
    assert_sides_fit(*dataset.stream(8))


def test_one_caption_is_drawn_evenly_and_apart_from_the_window(dataset):
    (streamed,) = dataset[2:3].stream(900, 4, num_epochs=900)
    for batch in jax.device_get([streamed, dataset[2:3].resident().sample(KEY, 900, 4)]):
        pairs = collections.Counter(
            zip(batch["caption"][:, 1], batch.motion.source_frame[:, 0], strict=True)
        )
        np.testing.assert_allclose(list(pairs.values()), [100] * 9, atol=35)


@pytest.mark.parametrize(
    "add",
    [
        lambda x: x.transform("motion", flip),
        lambda x: x.transform("motion", flip).transform("motion", flip).transform("motion", flip),
        lambda x: x.transform(lambda s: s.data.update(motion=flip(s["motion"])) or s),
    ],
)
def test_sides_follow_a_mirror_on_the_host(dataset, add):
    flipped = add(dataset)
    assert (flipped[1]["caption"], flipped[1]["label"]) == (["right 0", "right 1"], "right")
    assert_sides_fit(*flipped.stream(8))
    assert_sides_fit(flipped.collate(list(flipped)))


def test_a_lone_sample_follows_a_pipeline_and_two_mirrors_restore_the_spelling():
    dataset = Dataset.from_clips([standing_at(1)]).with_captions(lambda _: "Anti-clockwise")
    once = dataset.transform(pipeline := Pipeline([(mocax.mirror, 1, MIRROR)]))
    assert once[0]["caption"] == ["Clockwise"]
    assert once.transform(pipeline)[0]["caption"] == dataset[0]["caption"] == ["Anti-clockwise"]


def test_a_loader_of_your_own_draws_as_a_stream_does(dataset):
    for epoch in range(3):
        (streamed,) = dataset.stream(8, shuffle=False, epoch=epoch)
        assert dataset.collate(list(dataset)) == streamed


@pytest.mark.parametrize(
    "pipelines",
    [
        [Pipeline([COIN, MIX, (Pipeline([COIN, MIX, COIN, MIX]), 0.8)])],
        [mocax.some_of([COIN, MIX, COIN], 2), Pipeline([COIN])],
    ],
)
def test_soft_labels_show_the_sides_that_were_mixed(dataset, pipelines):
    for pipeline in pipelines:
        dataset = dataset.transform(pipeline)
    batch = dataset.resident().sample(KEY, 32)
    x = np.asarray(batch.motion.root_pos)[:, 0, 0]
    assert (np.abs(x) < 0.9).any()
    np.testing.assert_allclose(np.asarray(batch.soft_labels()) @ [1, -1], x, atol=1e-5)
    np.testing.assert_allclose(batch.soft_values("caption")[:, 0], x, atol=1e-5)
    index, mirrored = jax.device_get((batch.index, batch["mirrored"]))
    is_left = (index % 2 == 1) ^ mirrored ^ (index == 7)
    assert batch["label"].tolist() == (~is_left).tolist()
    is_mostly_one_clip = np.asarray(batch.mixture.weights).max(axis=1) > 0.5
    assert is_mostly_one_clip.sum() > 8
    assert (np.asarray(batch["caption"])[:, 0] == np.sign(x))[is_mostly_one_clip].all()


@pytest.mark.parametrize("weight", [0.0, 0.3, 0.5, 1.0])
def test_a_mixed_row_has_the_caption_of_its_largest_share(weight):
    def encode(texts):
        return {"x": [(2 * ("left" in x) - 1) * int(x[-1]) for x in texts]}

    dataset = Dataset.from_clips({f"left {x}": standing_at(x) for x in range(1, 9)})
    dataset = dataset.with_captions(lambda name: name, encode=encode)
    mixing = Pipeline([COIN, (mocax.mixup, 1, {"weight": np.float32(weight), "align": False})])
    batch, (_, mixed) = dataset.collate(list(dataset)).augment(mixing, key=KEY, return_params=True)
    rows = np.arange(8) if weight >= 0.5 else np.asarray(mixed.partner)
    signs = 1 - 2 * np.asarray(batch["mirrored"])
    assert batch["caption"]["x"].tolist() == (signs * np.arange(1, 9))[rows].tolist()
    if weight == 0:
        flipped, fed = batch.augment(Pipeline([COIN]), key=KEY), dataset.transform(mixing)
        for later in (flipped, *fed.stream(8), fed.resident().sample(KEY, 8)):
            assert later["caption"]["x"].tolist() == later.motion.root_pos[:, 0, 0].tolist()


def test_a_function_of_a_label_changes_both_of_its_sides(dataset):
    derived = dataset.transform("label", len, "letters").transform("motion", flip)
    assert derived[1]["letters"] == len("right")
    relabelled = dataset.transform(lambda s: s.data.update(label="up") or s)
    looked_up = dataset.transform("label", {"right": 7}.__getitem__)
    assert (relabelled[0]["label"], looked_up[0]["label"]) == ("up", 7)
    for changed, message in [(relabelled, "is then unknown"), (looked_up, "KeyError..left")]:
        with pytest.raises(ValueError, match=message):
            changed.transform("motion", flip)[0]
    with pytest.raises(ValueError, match="is then unknown"):
        dataset.transform(lambda s: s.data.update(caption=["up"]) or s)[0]
    with pytest.raises(ValueError, match="never encoded"):
        dataset.transform("caption", lambda texts: [x.upper() for x in texts]).resident()


def test_each_text_is_encoded_once_and_may_give_a_dict():
    seen = []

    def tokenise(texts):
        seen.extend(texts)
        return collections.UserDict(ids=[[len(x), 0] for x in texts], mask=np.ones((len(texts), 2)))

    captions = [f"left {i}" for i in range(200)] + ["still"]
    dataset = Dataset.from_clips([standing_at(1)] * 2)
    dataset = dataset.with_captions({"clip 0": captions, "clip 1": "left 1"}, encode=tokenise)
    assert len(seen) == len(set(seen)) == 401
    resident = dataset[1:].transform(Pipeline([(mocax.mirror, 1, MIRROR)])).resident()
    assert max(x.size for x in jax.tree.leaves(resident.table.captions)) == 4
    assert resident.sample(KEY, 1)["caption"]["ids"].tolist() == [[len("right 1"), 0]]


@pytest.mark.parametrize(
    ("encode", "message"),
    [
        (lambda texts: np.zeros(3), "a row for each"),
        (lambda texts: [[0] * len(x) for x in texts], "fixed length"),
        (lambda texts: texts, "array of numbers"),
        (lambda texts: np.zeros((len(texts), len(texts))), "fixed length"),
    ],
)
def test_an_encoder_that_gives_no_rows_of_one_shape_is_named(encode, message):
    with pytest.raises(ValueError, match=message):
        Dataset.from_clips([standing_at(1)]).with_captions(
            lambda _: [*map(str, range(300))], encode=encode
        )


def test_a_folder_takes_captions_from_files_and_a_prepared_file_keeps_them(folder, tmp_path):
    for name in NAMES:
        (folder / f"{name}.txt").write_text("geht nach links\nwinkt\n", "utf-8")
    (folder / "01_02.txt").write_text("links#x/X#0.2#0.5\nalles#x/X#0.0#0.0\n")
    dataset = Dataset(folder, labels=lambda _: "wave left", classes=["wave left", "wave right"])
    dataset = dataset.with_captions(folder, swap=lambda x: x.replace("links", "rechts"))
    assert dataset.names[:3] == ["01_01", "01_02", "01_02[6:15]"]
    opened = Dataset.from_preprocessed(dataset.to_preprocessed(tmp_path / "a.npz"))
    assert list(opened.stream(7, epoch=1)) == list(dataset.stream(7, epoch=1))
    sample = opened.with_captions(encode=lambda x: np.ones(len(x))).windows(4)["01_02[6:15][4:8]"]
    assert sample["caption"] == ["links"]
    assert sample.other_sides == {"caption": ["rechts"], "label": "wave right"}


def test_a_label_can_be_the_captions_and_is_a_class_until_then():
    dataset = Dataset.from_clips([standing_at(1)], labels=[{"caption": "left"}])
    with pytest.raises(ValueError, match="For sentences, call with_captions"):
        dataset.transform("motion", flip)[0]
    flipped = dataset.with_captions().transform("motion", flip)
    (batch,) = flipped.stream(1)
    assert flipped.caption_texts[int(batch["caption"][0])] == "right"


def test_spans_can_be_given_in_seconds():
    dataset = Dataset.from_clips([standing_at(1, 30)])
    spans = dataset.with_captions(lambda _: [("a", 1, 2), ("b", 2.5, 9), ("c", 1, 2)])
    assert {x.name: x["caption"] for x in spans} == {
        "clip 0[10:20]": ["a", "c"],
        "clip 0[25:30]": ["b"],
    }


def test_missing_captions_and_bad_pairs_are_named(dataset):
    with pytest.raises(ValueError, match="no caption for clip 1, clip 2"):
        dataset[:3].with_captions({"clip 0": "a", "clip 2": []})
    with pytest.raises(TypeError, match="each caption of clip 0"):
        dataset.with_captions(lambda _: [3])
    with pytest.raises(ValueError, match="'up': not among the classes"):
        dataset.with_mirrored_labels({"left": "up"})
    with pytest.raises(ValueError, match="paired with both"):
        dataset.with_mirrored_labels({"left": "right", "right": "right"})
