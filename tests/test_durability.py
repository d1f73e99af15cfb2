"""Whatever stops a write, what was stored before still opens whole, and writing again works."""

import pytest
from support import run_script


@pytest.mark.parametrize("sabotage", ["kill_at", "fill_disk_at"])
def test_each_kind_of_write_stopped_at_each_point(tmp_path, sabotage):
    run_script("interrupted_writes.py", tmp_path, sabotage)
