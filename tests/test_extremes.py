"""Small versions of what benchmarks/stress.py runs."""

import jax
import pytest
import stress
from rigs import centipede
from support import KEY

import mocax


@pytest.mark.parametrize("name", stress.EXTREMES)
@pytest.mark.exhaustive
def test_an_extreme_clip_comes_out_finite_with_true_rotations_and_bones(name):
    rotation, bones, allowed = stress.errors(stress.EXTREMES[name]())
    assert rotation < allowed
    assert bones < 1


@pytest.mark.parametrize(("name", "limit"), [("1 frame", 3e-7), ("100,000 frames", 1e-6)])
def test_rounding_in_a_quaternions_length_does_not_reach_its_matrix(name, limit):
    assert stress.errors(stress.EXTREMES[name]())[0] < limit


def test_a_pipeline_applied_to_its_own_output_keeps_unit_rotations():
    assert stress.drift_after(1000, "quat") < 1e-6


@pytest.mark.parametrize("chunk_size", [2, 3])
def test_a_rig_with_no_end_sites_is_chunked(chunk_size):
    clip = centipede(9, 8)
    batch, pipeline = mocax.stack([clip] * 4), mocax.AugmentationPipeline([(mocax.mirror, 0.5)])
    assert pipeline.batch(batch, key=KEY, chunk_size=chunk_size) == pipeline.batch(batch, key=KEY)


def test_many_batches_need_no_new_compilation():
    clips, nans, _, compilations = stress.run_rig(mocax.samples.walk(), 16, batch_size=4)
    assert (clips, nans, compilations) == (16, 0, 0)


@pytest.mark.optimised
@pytest.mark.exhaustive
def test_temporary_memory_is_within_four_times_input_and_output():
    batch = mocax.stack([mocax.samples.walk(64, representation="6d", include_positions=True)] * 12)
    pipeline = mocax.AugmentationPipeline.standard(mocax.samples.walk().skeleton, num_frames=64)
    memory = jax.jit(pipeline.batch).lower(batch, key=KEY).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * (
        memory.argument_size_in_bytes + memory.output_size_in_bytes
    )
