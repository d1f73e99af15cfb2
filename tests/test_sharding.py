"""The device count is fixed when JAX starts, so each check runs in a new process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FOUR_CPUS = {
    "JAX_PLATFORMS": "cpu",
    "JAX_NUM_CPU_DEVICES": "4",
    # Sharding is decided before LLVM runs, so its optimisations would only cost time.
    "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false",
}
CHECKS = [
    "pipeline_on_meshes",
    "pipeline_under_set_mesh",
    "pipeline_inside_shard_map",
    "steps_on_a_mesh",
]


@pytest.mark.parametrize("check", CHECKS)
def test_a_sharded_batch_stays_sharded_and_matches_one_device(check):
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("sharding_checks.py"), check],
        env=os.environ | FOUR_CPUS,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
