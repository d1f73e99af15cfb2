"""What an accelerator would be given. None is needed to check it."""

import re

import jax
import pytest
from step_cases import CASES
from support import KEY, assert_same_leaves, tumbling

import mocax

UNWANTED = r"custom_call @\w*callback|f64>|stablehlo\.(?:dot|convolution|while)|inlineable"


def exported(fn, platform, *arguments):
    text = jax.export.export(jax.jit(fn), platforms=[platform])(*arguments).mlir_module()
    # JAX 0.12 exports `cumsum` as a named operation. Its definition is a loop that XLA never uses.
    return re.sub(r"(?ms)^  func\.func private @chlo\.scan\.impl.*?^  }", "", text)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_no_host_callback_no_float64_no_matrix_product_and_nothing_meant_for_a_cpu(platform):
    clips = mocax.samples.clips(2, representation="6d", include_positions=True)
    standard = mocax.AugmentationPipeline.standard(clips[0].skeleton)
    pipeline = standard.then(mocax.scale_bones, mocax.recipes.ctr_gcn(), mocax.plant_feet)
    spec = mocax.FeatureSpec(mocax.FRAME_VECTOR)
    text = exported(
        lambda x, key: pipeline.pack(x, spec, key=key), platform, mocax.stack(clips), KEY
    )
    assert "stablehlo.gather" in text
    assert not re.findall(UNWANTED, text)


@pytest.mark.exhaustive
def test_no_step_gives_a_gpu_a_loop():
    for case in CASES:
        assert not re.findall(UNWANTED, exported(case.__call__, "cuda", case.clip(), KEY)), (
            case.name
        )


def test_a_cpu_gets_its_own_tuning_from_the_same_trace():
    pipeline = mocax.AugmentationPipeline([(mocax.mirror, 0.5)])
    text = exported(lambda x: pipeline.batch(x, key=KEY), "cpu", mocax.stack([tumbling()] * 2))
    assert "inlineable" in text
    assert "stablehlo.while" in text


@pytest.mark.exhaustive
def test_one_export_takes_any_batch_size():
    clips = [tumbling("6d", seed) for seed in range(5)]
    standard = mocax.AugmentationPipeline.standard(clips[0].skeleton, num_frames=16)
    pipeline = standard.then((mocax.mixup, 0.5, {"weight": 0.7}))
    spec = mocax.FeatureSpec(["joint_rot", "joint_pos"])
    leaves, structure = jax.tree.flatten(mocax.stack(clips))

    def step(leaves, key):
        return pipeline.pack(jax.tree.unflatten(structure, leaves), spec, key=key)

    types = jax.export.symbolic_args_specs(leaves, "batch, ...")
    platforms = {jax.export.default_export_platform(), "cuda"}
    program = jax.export.export(jax.jit(step), platforms=sorted(platforms))(types, KEY)
    assert_same_leaves(program.call(leaves, KEY), step(leaves, KEY), 1e-5)
    assert jax.eval_shape(program.call, [x[:3] for x in leaves], KEY)[0].shape[0] == 3
