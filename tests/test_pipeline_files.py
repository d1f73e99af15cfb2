"""Pipelines as YAML files and as plain data."""

import functools
import json
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuzzing import check_mutations, mutated_json
from step_cases import CASES, KEYPOINT_CASES
from support import KEY, assert_same_leaves, tumbling

import mocax
from mocax import AugmentationPipeline, Choice, LogUniform, Normal, Uniform, recipes

STORED = Path(__file__).parent / "stored/pipeline_v1.yaml"
TEXT = """\
# Für die Kamera.
steps:
  - {step: mirror, prob: 0.5}
  - step: add_joint_rotation_noise
    sigma: {uniform: [0, 0.01]}
  - reverse_time
"""
EXPECTED = AugmentationPipeline(
    [
        (mocax.mirror, 0.5),
        (mocax.add_joint_rotation_noise, {"sigma": Uniform(0, 0.01)}),
        mocax.reverse_time,
    ]
)


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **options):
        (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
        return AugmentationPipeline.load(tmp_path / "mine.yaml", **options)

    return load


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(pipeline, custom=()):
        pipeline.save(tmp_path / "saved.yaml", custom=custom, overwrite=True)
        return AugmentationPipeline.load(tmp_path / "saved.yaml", custom=custom)

    return reloaded


def assert_same(pipeline, expected):
    """With the same static part and the same leaves, both run the same program."""
    assert jax.tree.structure(pipeline) == jax.tree.structure(expected)
    assert_same_leaves(pipeline, expected, 0)


def nudge(clip, *, amount):
    return clip.replace(root_pos=clip.root_pos + amount)


def wobble(key):
    return jax.random.beta(key, 2.0, 2.0)


def test_version_1_opens_whole():
    scale = (mocax.scale, {"factor": LogUniform(0.5, 2)})
    shift = (mocax.translate, {"x": Normal(0, 0.1), "z": Choice([0, 1], [3, 1])})
    warp = (mocax.time_warp, {"strength": np.array(0.25, np.float32)})
    steps = [
        (mocax.rotate_vertical, {"angle": Uniform(-3.14, 3.14), "about": "body"}),
        (mocax.mirror, 0.5),
        (mocax.one_of([scale, shift], [2, 1]), 0.8),
        mocax.some_of([mocax.reverse_time, warp], 1),
    ]
    built = AugmentationPipeline(steps, skeleton=mocax.ready_skeleton("smpl22"), adaptive=True)
    stored = AugmentationPipeline.load(STORED)
    assert "The cameras stand anywhere." in str(stored)
    assert str(stored).endswith("Written by hand.")
    data = stored.to_dict()
    del data["notes"], data["steps"][0]["reason"]
    assert data == built.to_dict()


def test_every_step_comes_back_with_its_arguments(reloaded):
    for case in [*CASES, *KEYPOINT_CASES]:
        arguments = {
            k: x for k, x in (case.static | case.numbers).items() if k not in ("other", "reference")
        }
        if "retargeter" in arguments:
            continue
        pipeline = AugmentationPipeline([mocax.scale_bones, (case.fn, arguments)])
        assert reloaded(pipeline).to_dict() == pipeline.to_dict(), case.name
        assert reloaded(pipeline).augmentations[1].fn is case.fn


@pytest.mark.parametrize(
    "pipeline",
    [
        recipes.ctr_gcn(),
        recipes.pyskl(),
        recipes.aimclr()[1],
        recipes.motion_generation(),
        recipes.rand_augment(3, 0.37),
        recipes.rand_augment(3, jnp.float32(0.37)),
        AugmentationPipeline.standard(mocax.ready_skeleton("kinect25")),
    ],
)
def test_recipes_come_back_exactly_from_yaml_json_and_pickles(pipeline, reloaded):
    assert_same(reloaded(pipeline), pipeline)
    assert_same(
        AugmentationPipeline.from_dict(json.loads(json.dumps(pipeline.to_dict()))), pipeline
    )
    assert_same(pickle.loads(pickle.dumps(reloaded(pipeline))), pipeline)


def test_a_loaded_pipeline_with_its_own_rig_gives_the_same_bits(reloaded):
    clip = tumbling()
    pipeline = AugmentationPipeline.standard(clip.skeleton, num_frames=8)
    assert_same(reloaded(pipeline), pipeline)
    assert_same_leaves(reloaded(pipeline)(clip, key=KEY), pipeline(clip, key=KEY), 0)


def test_a_partial_is_written_as_its_step():
    pipeline = AugmentationPipeline([functools.partial(mocax.scale, factor=2)])
    assert pipeline.to_dict()["steps"] == [{"step": "scale", "factor": 2}]


def test_own_steps_samplers_and_retargeters_must_be_passed(reloaded, tmp_path):
    pipeline = AugmentationPipeline([(nudge, {"amount": wobble})])
    assert_same(reloaded(pipeline, [nudge, wobble]), pipeline)
    with pytest.raises(ValueError, match=r"step 1 \(nudge\).*custom="):
        AugmentationPipeline.load(tmp_path / "saved.yaml")
    onto = mocax.Retargeter(mocax.samples.walk(), mocax.ready_skeleton("smpl22"))
    with pytest.raises(ValueError, match="no name of its own"):
        AugmentationPipeline([onto]).to_dict()
    assert "to_smpl" in str(AugmentationPipeline([onto]).to_dict(custom={"to_smpl": onto}))
    assert len(reloaded(AugmentationPipeline([onto]), {"to_smpl": onto})) == 1


def test_nothing_is_replaced_unasked(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("mine")
    with pytest.raises(FileExistsError):
        EXPECTED.save(path)
    assert path.read_text() == "mine"


@pytest.mark.parametrize("reason", ["no", "1e-3", "a: b\n# c", "!!python/name:os.system", "左手"])
def test_text_stays_text(reason, reloaded):
    data = {"version": 1, "steps": [{"step": "mirror", "reason": reason}], "notes": [reason]}
    assert reloaded(AugmentationPipeline.from_dict(data)).to_dict() == data


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TEXT, "utf-8-sig"),
        (TEXT, "utf-16"),
        (TEXT.replace("\n", "\r\n"), "utf-8"),
        (TEXT.replace("\n", "  \n\n"), "utf-8"),
        ("---\n" + TEXT.replace("steps:\n", ""), "utf-8"),
        (TEXT.replace("0.01", "1e-2"), "utf-8"),
        (TEXT.replace("uniform", "Uniform").replace("mirror", "Mirror"), "utf-8"),
    ],
)
def test_files_as_people_save_them(text, encoding, load):
    assert_same(load(text, encoding), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a pipeline is a mapping"),
        ("steps: [mirror", "not valid YAML"),
        ("version: 2\nsteps: []", "reads version 1"),
        ("steps: [miror]", r"step 1 \(miror\).*did you mean 'mirror'"),
        ("steps: [os.system]", "no known step"),
        ("steps: [!!python/object/apply:os.getcwd []]", "not valid YAML"),
        ("steps: [mirror, {step: scale, factr: 2}]", r"step 2 \(scale\).*factr"),
        ("steps: [scale]", "factor is missing"),
        ("steps: [{step: scale, factor: -1}]", r"step 1 \(scale\).*factor"),
        ("steps: [{step: scale, factor: [1, 2]}]", r"\(scale\): factor .*uniform"),
        ("steps: [{step: scale, factor: {normal: [1, 0.5]}}]", "four standard deviations"),
        ("steps: [{step: mirror, p: 0.5}]", "'p' is no known argument.*prob"),
        ("steps: mirror", "must be a list"),
        ("steps: [{step: scale, factor: '1,5'}]", r"step 1 \(scale\).*factor"),
        ("steps: [{step: scale, factor: {unifrom: [1, 2]}}]", "factor: .*did you mean 'uniform'"),
        ("steps: [{step: scale, factor: {uniform: [2, 1]}}]", r"\(scale\): factor"),
        ("steps: [{step: mirror, prob: 50}]", r"\(mirror\).*prob"),
        ("steps: [{step: mirror, prob: 0.5, prob: 1}]", "prob is given twice"),
        ("steps: [{step: rotate_3d, degrees: 'no'}]", "degrees must be of type bool"),
        ("steps: [{one_of: [mirror, {step: pad}]}]", r"step 1: step 2 \(pad\).*num_frames"),
        ("some_of: [mirror]\ncount: 2", "count must be"),
        ("steps: [mirror]\nadaptiv: true", "did you mean 'adaptive'"),
        ("steps: &a [*a]", "contains itself"),
        ("[" * 100 + "]" * 100, "nested"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30)),
            "over",
        ),
        ("#" * 300_000, "at most 256 KiB"),
    ],
    ids=lambda x: x[:30],
)
def test_an_error_names_the_file_the_step_and_the_argument(text, message, load):
    with pytest.raises(ValueError, match=rf"(?s)mine\.yaml: .*{message}"):
        load(text)


def test_a_leading_zero_is_not_octal(load):
    assert load("[{step: rotate_vertical, angle: 045}]").augmentations[0].kwargs == {"angle": 45}


def test_an_error_on_the_first_clip_names_the_step(load):
    with pytest.raises(ValueError, match=r"about must .* \(in the step rotate_3d\)"):
        load("[mirror, {step: rotate_3d, about: Body}]")(tumbling(), key=KEY)


def test_damaged_files(tmp_path):
    (path := tmp_path / "mine.yaml").write_bytes(STORED.read_bytes())
    assert check_mutations(path, AugmentationPipeline.load)
    data = AugmentationPipeline.load(STORED).then(
        AugmentationPipeline.standard(tumbling().skeleton)
    )
    path.write_text(json.dumps(data.to_dict()))
    assert check_mutations(path, AugmentationPipeline.load, mutated_json, cases=60)
