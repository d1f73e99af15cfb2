"""The device count is fixed when JAX starts, so each check runs in a new process."""

import pytest
from support import run_script

CHECKS = [
    "pipeline_on_meshes",
    "gradients_on_a_mesh",
    "pipeline_under_set_mesh",
    "pipeline_inside_shard_map",
    "one_key_inside_shard_map",
    "mixed_axis_types",
    "vmap_on_an_explicit_mesh",
    "fitting_and_retargeting_under_vmap",
    "partners_within_a_shard",
    "steps_on_a_mesh",
]


@pytest.mark.parametrize(
    "check", [CHECKS[0], *(pytest.param(x, marks=pytest.mark.exhaustive) for x in CHECKS[1:])]
)
def test_a_sharded_batch_stays_sharded_and_matches_one_device(check):
    run_script("sharding_checks.py", check, devices=4)
