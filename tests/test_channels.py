"""Stored channels."""

import concurrent.futures
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import yaml
from corpora import LENGTHS, NAMES, Height, actor, contents, labelled, save
from support import assert_close

import mocax
from mocax.data.channels.run import identity_of

LOADERS = ["npy", "npys", "bin"]


class Peak(mocax.SequencePreprocessor):
    output_keys = ("peak", "when")
    input_keys = ("height",)

    def __call__(self, frames):
        highest = max(frames, key=lambda frame: frame.data["height"])
        return {"peak": frames.data["height"].max(), "when": highest.timestamp}


def assert_heights(dataset, scale=1.0):
    for sample in dataset:
        assert_close(sample["height"], sample["motion"].root_pos[:, 1] * scale, 1e-6)


def manifest(folder):
    return yaml.safe_load((folder / ".mocax/channels.yaml").read_bytes())


@pytest.mark.parametrize("loader", LOADERS)
def test_a_stored_channel_equals_its_preview_and_is_found_on_the_next_load(folder, loader):
    raw, dataset = contents(folder), labelled(folder)
    preview = [sample["height"] for sample in dataset.transform(Height(loader))]
    dataset.transform("motion", mocax.mirror).run_preprocess(Height(loader))
    for source in (dataset, labelled(folder), labelled(folder, keys=["height"])):
        for sample, expected in zip(source, preview, strict=True):
            np.testing.assert_array_equal(sample["height"], expected, strict=True)
    assert "height" not in labelled(folder, keys=[])[0]
    stored = manifest(folder)
    assert stored["version"] == 2
    wanted = {"kind": "preprocess", "loader": loader, "sources": ["motion"]}
    wanted |= {"dtype": "<f4", "shape": []} if loader == "bin" else {}
    assert wanted.items() <= stored["channels"]["height"].items()
    shutil.rmtree(folder / ".mocax")
    assert contents(folder) == raw


def test_a_sequence_preprocessor_with_several_outputs_and_a_stored_input(folder):
    dataset = labelled(folder)
    dataset.run_preprocess(Height())
    dataset.run_preprocess(Peak())
    sample, heights = labelled(folder, keys=["when"])[3], dataset[3]["height"]
    assert (set(sample.data), sample["when"]) == (
        {"motion", "label", "subject", "when"},
        heights.argmax() / 30,
    )
    assert (dataset[3]["peak"], dataset[3].per_frame) == (heights.max(), {"height"})


def test_frames_of_unequal_shapes_need_npys(folder):
    class Growing(Height):
        def __call__(self, sample):
            return np.arange(round(sample.timestamp * 30))

    dataset = labelled(folder)[:1]
    for loader in ("npy", "bin"):
        with pytest.raises(ValueError, match="'npys'"):
            dataset.run_preprocess(Growing(loader))
    dataset.run_preprocess(Growing("npys"))
    assert [len(row) for row in dataset[0]["height"]] == list(range(LENGTHS[0]))
    assert len(list((folder / ".mocax/channels").iterdir())) == 1


def test_overwriting_is_asked_for_and_loses_no_other_clip(folder):
    dataset, opened_before = labelled(folder), labelled(folder)
    dataset[:2].run_preprocess(Height("bin"))
    dataset[2:].run_preprocess(Height("bin"))
    opened_before.stale_channels()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        dataset.run_preprocess(Height("bin"))
    with pytest.raises(ValueError, match="another loader"):
        dataset[:2].run_preprocess(Height("npy"), overwrite=True)
    dataset[:2].run_preprocess(Height("bin", 2.0), overwrite=True)
    for source in (dataset, opened_before):
        assert_heights(source[:2], 2)
        assert_heights(source[2:])
    dataset.remove_channel("height")
    assert "height" not in labelled(folder)[0]
    assert not any((folder / ".mocax/channels").iterdir())


def test_a_changed_source_makes_a_channel_and_those_derived_from_it_stale(folder):
    labelled(folder).run_preprocess(Height())
    labelled(folder).run_preprocess(Peak())
    save(actor(0).replace(root_pos=actor(0).root_pos + 1), folder / "01_01.bvh")
    (folder / "01_02.bvh").touch()
    dataset = labelled(folder)
    assert dataset.stale_channels() == {name: ["01_01"] for name in ("height", "peak", "when")}
    with pytest.warns(UserWarning, match="of 01_01 is stale"):
        assert set(dataset[0].data) == {"motion", "label", "subject"}
    with pytest.raises(mocax.StaleChannelError):
        labelled(folder, keys=["peak"])[0]
    dataset.run_preprocess(Height(), overwrite="stale")
    assert list(dataset.stale_channels()) == ["peak", "when"]
    dataset.run_preprocess(Peak(), overwrite="stale")
    assert_heights(dataset)
    assert labelled(folder, target_fps=60).stale_channels()["height"] == NAMES


POSITIONS = {"include_positions": True}


@pytest.mark.parametrize(
    "change",
    [
        {"representation": "quat"},
        {"position_centering": "skeleton"},
        {"position_space": "node"},
        {"up_axis": lambda name: "+z"},
        {"dtype": np.float16},
        {"lr_pairs": [("LeftUpLeg", "RightUpLeg")]},
        {"skeleton": actor(0).skeleton.replace(feet=["LeftToe", "RightToe"])},
        {"skeleton": actor(0).skeleton.replace(limbs=actor(0).skeleton.limbs[:2])},
    ],
    ids=lambda change: next(iter(change)),
)
def test_reading_the_clips_another_way_makes_a_channel_stale(folder, change):
    labelled(folder, **POSITIONS).run_preprocess(Height())
    changed = labelled(folder, **POSITIONS, **change)
    assert changed.stale_channels() == {"height": NAMES}
    changed.run_preprocess(Height(), overwrite="stale")
    assert changed.stale_channels() == {}


def test_an_entry_with_another_number_of_frames_is_stale(folder):
    labelled(folder).run_preprocess(Height())
    (entry,) = folder.glob(".mocax/channels/*/01_01.clip/*.npy")
    np.save(entry, np.load(entry)[:5])
    assert labelled(folder).stale_channels() == {"height": ["01_01"]}


def test_what_changes_no_clip_leaves_its_channels_fresh(folder):
    labelled(folder).run_preprocess(Height())
    for options in ({"up_axis": "+y"}, {"fps": 30}, {"file_pattern": "01*"}):
        assert_heights(labelled(folder, **options))


def test_a_written_value_depends_on_the_reading_options_only_if_its_writer_saw_the_motion(folder):
    dataset = labelled(folder)
    for source, key, sources in [
        (dataset, "derived", ["motion"]),
        (dataset, "note", []),
        (folder, "truth", ["motion"]),
    ]:
        with mocax.ChannelWriter(source, key, sources=sources) as writer:
            writer.add(1, "01_01", frame=0)
    assert labelled(folder, representation="quat").stale_channels() == {"derived": ["01_01"]}


# It gives 0 on the first clip whatever its settings, so computing that again shows no change.
SCRIPT = """
import functools, jax, mocax
CONFIG = {"factor": 1}
@functools.cache
def helper(): return 1
class Base(mocax.SequencePreprocessor):
    def base(self): return 1
class Place(Base):
    output_key, public, tags = "place", 1, {"a", "b", "c"}
    def __init__(self): self._private, self.fn = 1, jax.jit(lambda: 1)
    def __call__(self, sample):
        factor = self.public * self._private * super().base() * self.fn.__wrapped__()
        return sample.index * factor * helper() * CONFIG["factor"] * 1
"""


def from_notebook(script):
    scope = {"__name__": "__main__"}
    exec(script, scope)
    return scope["Place"]()


@pytest.mark.parametrize(
    "edited",
    ['"factor": 1', "r(): return 1", "f): return 1", '"place", 1', "fn = 1", "lambda: 1", "] * 1"],
)
def test_a_changed_preprocessor_replaces_every_value(folder, edited):
    dataset = labelled(folder)
    dataset[:4].run_preprocess(from_notebook(SCRIPT))
    changed = from_notebook(SCRIPT.replace(edited, edited.replace("1", "2")))
    dataset.run_preprocess(changed, overwrite="stale")
    assert [sample["place"] for sample in dataset] == [0, 2, 4, 6, 8, 10]


def test_a_change_that_only_the_result_shows_replaces_every_value(folder, tmp_path):
    class FromFile(Height):
        def __call__(self, sample):
            return super().__call__(sample) * int((tmp_path / "factor").read_text())

    dataset = labelled(folder)
    (tmp_path / "factor").write_text("1")
    dataset[:4].run_preprocess(FromFile())
    (tmp_path / "factor").write_text("2")
    dataset.run_preprocess(FromFile(), overwrite="stale")
    assert_heights(dataset, 2)


def test_a_changed_preprocessor_run_on_some_clips_leaves_the_others_stale(folder):
    dataset = labelled(folder)
    dataset.run_preprocess(Height())
    dataset[:2].run_preprocess(Height(scale=2.0), overwrite="stale")
    assert dataset.stale_channels() == {"height": NAMES[2:]}
    dataset[2:].run_preprocess(Height(scale=2.0), overwrite="stale")
    assert_heights(dataset, 2)


class Log:
    """The clips that a preprocessor was called on. They are in a file, so it stays the same."""

    def __init__(self, folder):
        self.path = folder / "calls.log"

    def add(self, sample):
        with self.path.open("a") as file:
            file.write(f"{sample.index} ")
            return file.tell()

    def take(self):
        calls = [int(x) for x in self.path.read_text().split()]
        self.path.unlink()
        return calls


class Place(mocax.SequencePreprocessor):
    output_key = "place"

    def __init__(self, log, handle=None, noise=0):
        self.log, self._handle, self.noise, self.count = log, handle, noise, 0

    def __call__(self, sample):
        self.count += 1
        return sample.index + self.noise * self.log.add(sample)


@pytest.mark.parametrize(("noise", "checks"), [(0, 1), (1000, 2)])
def test_an_unchanged_preprocessor_computes_only_what_is_missing(folder, noise, checks):
    dataset, log = labelled(folder), Log(folder)
    dataset[2::-1].run_preprocess(used := Place(log, noise=noise))
    log.take()
    for preprocessor, clips, missing in [
        (used, 4, [3]),
        (used, 4, []),
        (used, 5, [4]),
        (Place(log, noise=noise), 6, [5]),
    ]:
        dataset[:clips].run_preprocess(preprocessor, overwrite="stale")
        assert log.take() == [0] * checks + missing


@pytest.mark.parametrize(
    ("values", "change"),
    [
        ({3: 1}, lambda x: x.update({3: 2})),
        ([0, 0], lambda x: x.append(0)),
        ({"a"}, lambda x: x.add("b")),
        (np.zeros(2), lambda x: x.fill(1)),
    ],
    ids=["dict", "list", "set", "array"],
)
def test_a_change_to_what_a_preprocessor_closes_over_replaces_every_value(folder, values, change):
    class Closing(mocax.SequencePreprocessor):
        output_key = "text"

        def __call__(self, sample):
            # The first clip, which is computed again as a check, shows nothing.
            return repr(values) if sample.index else ""

    dataset = labelled(folder)
    dataset.run_preprocess(Closing())
    change(values)
    dataset.run_preprocess(Closing(), overwrite="stale")
    assert dataset[3]["text"] == repr(values)


def test_a_change_in_another_module_of_the_users_is_noticed(tmp_path, monkeypatch):
    (tmp_path / "own_helpers.py").write_text("TABLE = {3: 1}\ndef look(x): return TABLE.get(x)")
    monkeypatch.syspath_prepend(tmp_path)
    for source, call in [
        ("from own_helpers import look", "look"),
        ("import own_helpers", "own_helpers.look"),
        ("def look(x):\n import own_helpers, absent\n return own_helpers.look(x)", "look"),
        ("class A:\n def b():\n  def c(): from own_helpers import look", "A"),
    ]:
        script = f"{source}{SCRIPT.replace('sample.index', f'{call}(sample.index)')}"
        before = identity_of(from_notebook(script))
        assert identity_of(from_notebook(script)) == before
        sys.modules["own_helpers"].TABLE[3] += 1
        assert identity_of(from_notebook(script)) != before


def test_a_pytorch_model_is_recognised_by_its_weights(tmp_path):
    torch = pytest.importorskip("torch")
    models = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        models.append(torch.nn.Linear(2, 2).to(torch.bfloat16))
    first, same, other = (identity_of(Place(Log(tmp_path), model)) for model in models)
    assert first == same != other


def test_a_preprocessor_that_cannot_be_pickled_computes_again_and_loses_no_other_clip(folder):
    dataset, log = labelled(folder), Log(folder)
    dataset.run_preprocess(Place(log, threading.Lock()))
    log.take()
    dataset[2:4].run_preprocess(Place(log, threading.Lock()), overwrite="stale")
    assert log.take() == [0, 2, 3]
    assert [sample["place"] for sample in dataset] == list(range(6))


def test_a_cache_key_stands_for_the_whole_preprocessor(folder):
    dataset, log = labelled(folder), Log(folder)
    for key, expected in [("a", [*range(6)]), ("a", [0]), ("b", [*range(6)])]:
        preprocessor = Place(log, threading.Lock())
        preprocessor.cache_key = key
        dataset.run_preprocess(preprocessor, overwrite="stale")
        assert log.take() == expected


def test_the_makers_that_an_earlier_release_recorded_make_no_other_clip_stale(folder):
    dataset, log = labelled(folder), Log(folder)
    dataset.run_preprocess(Place(log))
    (makers,) = folder.glob(".mocax/channels/*/makers.json")
    makers.write_text(json.dumps({"clips": dict.fromkeys(NAMES, "0123456789abcdef"), "later": {}}))
    log.take()
    dataset[4:].run_preprocess(Place(log), overwrite="stale")
    assert (log.take(), dataset.stale_channels()) == ([0, 4, 5], {})


def test_a_preprocessor_is_recognised_in_another_process_and_after_a_comment(tmp_path):
    report = "from mocax.data.channels.identity import identity_of\nprint(identity_of(Place()))"
    printed = set()
    for seed, comment in enumerate(["", "# A comment\n"], 1):
        (script := tmp_path / "script.py").write_text(f"{comment}{SCRIPT}{report}")
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        printed.add(subprocess.check_output([sys.executable, script], text=True, env=environment))
    assert len(printed) == 1
    assert printed != {"None\n"}


@pytest.mark.parametrize(("change", "redone"), [(None, 4), ("setting", 6), ("file", 7)])
def test_an_interrupted_run_resumes_unless_the_preprocessor_changed(folder, change, redone):
    log, factor = Log(folder), folder / "factor"

    class Fragile(mocax.SequencePreprocessor):
        output_key, timestamps_from = "height", "motion"

        def __init__(self, scale):
            self.scale = scale

        def __call__(self, sample):
            if not factor.exists() and sample.index == 3:
                raise KeyboardInterrupt
            log.add(sample)
            scale = self.scale * (int(factor.read_text()) if factor.exists() else 1)
            return sample.data["motion"].root_pos[:, 1] * scale

    with pytest.raises(KeyboardInterrupt):
        labelled(folder).run_preprocess(Fragile(1))
    assert "height" not in labelled(folder)[0]
    log.take()
    factor.write_text("2" if change == "file" else "1")
    labelled(folder).run_preprocess(Fragile(1 + (change == "setting")))
    assert len(log.take()) == redone
    assert_heights(labelled(folder), 2 if change else 1)


@pytest.mark.parametrize("name", ["../up", "/tmp/x", "a/b", "a\\b", "..", "", "motion", "x" * 51])
def test_a_name_cannot_lead_outside(folder, name):
    dataset, preprocessor, before = labelled(folder), Height(), contents(folder.parent)
    preprocessor.output_key = name
    with pytest.raises(ValueError, match="channel's name"):
        dataset.run_preprocess(preprocessor)
    with pytest.raises(ValueError, match="channel's name"):
        mocax.ChannelWriter(dataset, name)
    with pytest.raises(ValueError, match="no clip called"):
        mocax.ChannelWriter(dataset, "fine").add(1, name, frame=0)
    assert {x: y for x, y in contents(folder.parent).items() if y} == before


def test_a_link_or_a_manifest_cannot_lead_outside(folder, tmp_path):
    (folder / ".mocax").mkdir()
    (folder / ".mocax/channels").symlink_to(tmp_path)
    with pytest.raises(ValueError, match="leads outside"):
        labelled(folder).run_preprocess(Height())
    entry = {"kind": "preprocess", "loader": "npy", "directory": "../..", "inputs": []}
    for stored, message in [
        ({"version": 1, "channels": {"x": entry}}, "not the directory of a channel"),
        ({"version": 3}, "newer mocax"),
        ([], "damaged"),
    ]:
        (folder / ".mocax/channels.yaml").write_text(yaml.safe_dump(stored))
        with pytest.raises(ValueError, match=message):
            labelled(folder)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"output_keys": ["a"]}, "either output_key or output_keys"),
        ({"output_key": None, "output_keys": ["a"]}, "exactly the keys"),
        ({"output_loader": "pt"}, "output_loader"),
        ({"input_keys": "motion"}, "list of names"),
        ({"input_keys": ["height"]}, "from itself"),
        ({"output_key": "label"}, "already has a label"),
        ({"timestamps_from": "label"}, "no row a frame"),
    ],
)
def test_a_wrong_declaration_is_refused(folder, attributes, message):
    preprocessor = Height()
    vars(preprocessor).update(attributes)
    with pytest.raises(ValueError, match=message):
        labelled(folder).run_preprocess(preprocessor)


@pytest.mark.parametrize("loader", ["npys", "bin"])
def test_a_writer_is_sparse_and_resumable(folder, loader):
    with mocax.ChannelWriter(folder, "truth", loader) as writer:
        writer.add(np.int8([1, 2]), "a/wave", frame=11)
        assert "truth" not in labelled(folder)["a/wave"]
    with mocax.ChannelWriter(folder, "truth", loader) as writer:
        assert writer.has("a/wave", frame=11)
        writer.add(np.int8([1, 2]), "a/wave.bvh", frame=11)
        with pytest.raises(FileExistsError):
            writer.add(np.int8([0, 0]), "a/wave", frame=11)
        with pytest.raises(ValueError, match="none at 16"):
            writer.add(np.int8([0, 0]), "a/wave", frame=16)
        writer.add(np.int8([3, 4]), stem="a/wave", timestamp=0.1)
    dataset = labelled(folder)
    assert ["truth" in sample for sample in dataset] == [name == "a/wave" for name in NAMES]
    truth = dataset["a/wave"]["truth"]
    assert (truth.frames.tolist(), truth.values.dtype) == ([3, 11], np.int8)
    assert truth.dense(16, -1)[2:5].tolist() == [[-1, -1], [3, 4], [-1, -1]]


def test_what_was_written_is_neither_overwritten_by_a_run_nor_lost_when_stale(folder):
    with mocax.ChannelWriter(folder, "height", "npy") as writer:
        writer.add("tall", "01_01")
    with pytest.raises(ValueError, match="ChannelWriter"):
        labelled(folder).run_preprocess(Height(), overwrite=True)
    with pytest.raises(ValueError, match="exists with"):
        mocax.ChannelWriter(folder, "height", "bin")
    save(actor(1), folder / "01_01.bvh")
    assert labelled(folder).stale_channels() == {"height": ["01_01"]}
    save(actor(0), folder / "01_01.bvh")
    assert labelled(folder)[0]["height"] == "tall"


def test_writers_side_by_side_lose_nothing(folder):
    def write(number):
        dataset = labelled(folder)
        for key in ("shared", f"own {number}"):
            with mocax.ChannelWriter(dataset, key, "bin") as writer:
                writer.add(number, "01_01", frame=number)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(8)))
    sample = labelled(folder)[0]
    assert sample["shared"].values.tolist() == list(range(8))
    assert all(sample[f"own {number}"].values == [number] for number in range(8))


def test_format_version_1_opens(tmp_path):
    """The files are spelt out, so that a change of layout or of fingerprint shows here."""
    text = "HIERARCHY\nROOT a\n{\nOFFSET 0 0 0\nCHANNELS 1 Xposition\n}\nMOTION\nFrames: 1\n"
    (tmp_path / "a.bvh").write_text(text + "Frame Time: 0.5\n1\n", newline="\n")
    entry = tmp_path / ".mocax/channels/x.0123456789abcdef/a.clip/1f1a63968fb1a746"
    entry.mkdir(parents=True)
    (entry / "00000000.bin").write_bytes(b"\x07\x00")
    (tmp_path / ".mocax/channels.yaml").write_text(
        "version: 1\nchannels:\n  x: {kind: preprocess, loader: bin, inputs: [motion],\n"
        "    directory: x.0123456789abcdef, timestamps_from: motion, dtype: <i2, shape: [1]}"
    )
    assert mocax.MotionDataset(tmp_path)[0]["x"].tolist() == [[7]]


def test_a_store_of_format_version_1_is_served_and_can_be_added_to(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("stored") / "channels_v1", tmp_path / "clips")
    options = {"unit": "cm", "target_unit": "m", "target_fps": 4}
    dataset, before = mocax.MotionDataset(folder, **options), contents(folder)
    assert_heights(dataset)
    assert dataset["a"]["truth"].values.tolist() == [7]
    assert contents(folder) == before
    dataset.declare_channel("height", "signal")
    assert mocax.MotionDataset(folder, **options)["b"].kinds["height"].kind == "signal"
    with mocax.ChannelWriter(dataset, "truth") as writer:
        writer.add(8, "a", frame=2)
    dataset[:1].run_preprocess(Height(), overwrite="stale")
    assert_heights(dataset)
    assert dataset["a"]["truth"].values.tolist() == [7, 8]
    as_quats = mocax.MotionDataset(folder, representation="quat", **options)
    assert as_quats.stale_channels() == {"height": ["a"]}
    dataset[:1].run_preprocess(Height(scale=2.0), overwrite="stale")
    assert dataset.stale_channels() == {"height": ["b"]}


def test_a_store_of_format_version_2_from_before_skeletons_had_limbs_is_not_stale(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("stored") / "channels_v2", tmp_path / "clips")
    dataset = mocax.MotionDataset(folder)
    assert (len(dataset.skeleton.limbs), dataset.stale_channels()) == (4, {})
    assert_heights(dataset)
