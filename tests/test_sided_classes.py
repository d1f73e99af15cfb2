"""Classes such as "wave right" follow a mirror by default, and raise if they have no partner."""

import json
import shutil
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
from test_captions import COIN, KEY, MIRROR, MIX, flip, standing_at

import mocax

Dataset, Pipeline = mocax.MotionDataset, mocax.AugmentationPipeline
ALWAYS = Pipeline([(mocax.mirror, 1, MIRROR)])
LACKING = "turns 'wave right' into 'wave left'.*classes=.*with_mirrored_labels"

# Each gives a batch of a dataset's clips in order, after a pipeline.
WAYS = {
    "samples": lambda x, steps: x.collate(list(x.transform(steps))),
    "collate": lambda x, steps: x.collate(list(x)).augment(steps, key=KEY),
    "jit": lambda x, steps: jax.jit(lambda y: y.augment(steps, key=KEY))(x.collate(list(x))),
    "stream": lambda x, steps: next(iter(x.transform(steps).stream(len(x), shuffle=False))),
    "built": lambda x, steps: WAYS["stream"](x.transform(lambda sample: sample), steps),
    "resident": lambda x, steps: x.transform(steps).resident().take(np.arange(len(x)), KEY),
    "grain": lambda x, steps: x.transform(steps).to_grain().batch(len(x), batch_fn=x.collate)[0],
    "windows": lambda x, steps: WAYS["stream"](x.windows(6), steps),
}


def of(*labels, **options):
    return Dataset.from_clips([standing_at(1)] * len(labels), labels=labels, **options)


def fed(dataset, steps=ALWAYS, way="stream"):
    return [dataset.classes()[x] for x in WAYS[way](dataset, steps)["label"].tolist()]


def nudge(clip):
    return clip.replace(root_pos=clip.root_pos + 1)


@pytest.mark.parametrize("way", WAYS)
def test_classes_are_paired_by_default(way):
    dataset = of("waveLeft", "upright", "wave_right")
    assert fed(dataset, way=way) == ["wave_right", "upright", "waveLeft"]


@pytest.mark.parametrize("way", WAYS)
def test_a_class_without_its_partner_raises_only_where_it_may_be_mirrored(way):
    dataset = of("walk", "wave right", "kick left", "kick right")
    with pytest.raises(ValueError, match=LACKING):
        fed(dataset, Pipeline([Pipeline([(mocax.mirror, 0.001, MIRROR)])]), way)
    harmless = Pipeline([(mocax.mirror, 0, MIRROR), nudge])
    assert fed(dataset, harmless, way) == ["walk", "wave right", "kick left", "kick right"]
    others = dataset.filter(lambda sample: sample["label"] != "wave right")
    assert fed(others, way=way) == ["walk", "kick right", "kick left"]


def test_each_way_on_that_the_error_names_works():
    labels = "wave right", "kick left", "kick right"
    given = of(*labels, classes=[*labels, "wave left"])
    assert fed(given) == ["wave left", "kick right", "kick left"]
    own_image = of(*labels).with_mirrored_labels({"wave right": "wave right"})
    assert fed(own_image) == ["wave right", "kick right", "kick left"]
    assert fed(of(*labels).with_mirrored_labels({})) == [*labels]
    with pytest.raises(ValueError, match=LACKING):
        fed(of(*labels, "jab", "cross").with_mirrored_labels({"jab": "cross"}))


@pytest.mark.parametrize("mirroring", [(ALWAYS,), ("motion", flip)])
def test_a_label_that_is_not_fed_does_not_raise(mirroring):
    dataset = of("wave right").transform(*mirroring)
    assert next(iter(dataset.stream(1, keys=[]))).motion.mirrored.all()
    assert dataset.resident(keys=[]).sample(KEY, 1).motion.mirrored.all()


@pytest.mark.parametrize(
    "add",
    [
        lambda x: x.transform("motion", flip),
        lambda x: x.transform(lambda s: s.data.update(motion=flip(s["motion"])) or s),
        lambda x: x.transform(Pipeline([flip])),
    ],
)
def test_a_mirror_in_a_function_raises_when_it_meets_such_a_class(add):
    dataset = add(of("walk", "wave right"))
    assert dataset[0]["label"] == "walk"
    with pytest.raises(ValueError, match=LACKING):
        dataset[1]


@pytest.mark.parametrize("way", ["collate", "stream", "resident"])
def test_a_custom_step_that_mirrors_fails_as_it_runs(way):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=LACKING):
        fed(of("walk", "wave right"), Pipeline([flip]), way)
    # JAX would report the failure once more when Python exits.
    jax._src.dispatch.runtime_tokens.clear()


def test_such_a_class_mixes_and_gives_all_batches_one_structure():
    dataset = of("walk", "wave right").transform("label", len, "letters")
    batches = [*dataset.stream(1), *(dataset.collate([sample]) for sample in dataset)]
    assert len({jax.tree.structure(batch) for batch in batches}) == 1
    both = dataset.collate(list(dataset))
    np.testing.assert_allclose(both.augment(Pipeline([MIX]), key=KEY).soft_labels().sum(1), 1)
    with pytest.raises(ValueError, match=LACKING):
        both.with_channels({"label": None}).augment(Pipeline([COIN]), key=KEY)


def test_a_prepared_file_keeps_what_was_declared_and_takes_a_missing_class(tmp_path):
    labels = "wave right", "jab", "cross", "kick left", "kick right"
    dataset = of(*labels).with_mirrored_labels({"jab": "cross"})
    corpus = dataset.to_preprocessed(tmp_path / "a.npz")
    with pytest.raises(ValueError, match=LACKING):
        fed(Dataset.from_preprocessed(corpus))
    opened = Dataset.from_preprocessed(corpus, classes=[*map(str.title, labels), "wave left"])
    assert fed(opened) == ["wave left", "Cross", "Jab", "Kick Right", "Kick Left"]
    unsided = of(*labels).with_mirrored_labels({}).to_preprocessed(tmp_path / "b.npz")
    assert fed(Dataset.from_preprocessed(unsided)) == [*labels]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_prepared_files_of_every_version_are_paired(folder, tmp_path, version):
    old, path = tmp_path / "old.npz", tmp_path / "relabelled.npz"
    if version == 3:
        mocax.preprocess_directory(folder, old)
    else:
        shutil.copyfile(Path(__file__).parent / "stored" / f"prepared_v{version}.npz", old)
    with zipfile.ZipFile(old) as archive, zipfile.ZipFile(path, "w") as copy:
        header = json.loads(archive.read("mocax.json"))
        header["labels"] = {"label": ["wave right"] * len(header["names"])}
        header.pop("classes", None)
        copy.writestr("frames.bin", archive.read("frames.bin"))
        copy.writestr("mocax.json", json.dumps(header))
    with pytest.raises(ValueError, match=LACKING):
        Dataset.from_preprocessed(path).transform(ALWAYS)[0]
    opened = Dataset.from_preprocessed(path, classes=["wave left", "wave right"])
    assert opened[0].other_sides == {"label": "wave left"}


def test_chinese_and_japanese_names_have_sides_too():
    pairs = mocax.text.side_pairs(["挥左手", "挥右手", "左右摇摆", "左手を振る", "走路"])
    assert pairs == {"挥左手": "挥右手", "挥右手": "挥左手", "左手を振る": "右手を振る"}
