"""What an accelerator would be given. None is needed to check it."""

import re

import jax
import pytest
from support import KEY

import mocax


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_no_host_callback_no_float64_no_matrix_product_and_nothing_meant_for_a_cpu(
    platform, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    jax.clear_caches()
    clips = mocax.samples.clips(2, representation="6d", include_positions=True)
    standard = mocax.AugmentationPipeline.standard(clips[0].skeleton)
    pipeline = standard.then(mocax.scale_bones, mocax.recipes.ctr_gcn(), mocax.plant_feet)
    spec = mocax.FeatureSpec(mocax.FRAME_VECTOR)
    step = jax.jit(lambda batch, key: spec.batch(pipeline.batch(batch, key=key)))
    text = jax.export.export(step, platforms=[platform])(mocax.stack(clips * 64), KEY).mlir_module()
    jax.clear_caches()
    assert "stablehlo.gather" in text
    found = re.findall(
        r"custom_call @\w*callback|f64>|stablehlo\.(?:dot|convolution|while)|inlineable", text
    )
    assert not found
