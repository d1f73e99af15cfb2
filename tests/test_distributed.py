"""Datasets on many devices, hosts and workers."""

import concurrent.futures
import json
import socket

import pytest
from support import run_script


@pytest.mark.exhaustive
def test_on_eight_devices_a_batch_stays_sharded_and_matches_one_device():
    run_script("sharding_checks.py", "eight_devices", devices=8)


@pytest.mark.exhaustive
def test_two_processes_see_disjoint_clips_that_cover_the_epoch():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def seen(process):
        output = run_script(
            "distributed_checks.py", "one_of_two_processes", port, process, devices=1
        )
        return json.loads(output.splitlines()[-1])

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, second = pool.map(seen, range(2))
    assert sorted(first + second) == [-1, *range(7)]


@pytest.mark.exhaustive
def test_workers_change_nothing_start_no_back_end_and_resume_from_a_checkpoint(folder):
    run_script("distributed_checks.py", "workers", folder)


@pytest.mark.exhaustive
def test_prepared_scenes_are_mixed_with_their_labels_through_workers_and_shards(tmp_path):
    run_script("distributed_checks.py", "scenes_with_signals", tmp_path, devices=2)
