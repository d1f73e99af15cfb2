"""Running `fbx_worker`, so that a crash or a hang in it is an ordinary error."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from mocax.io.bvh_syntax import MAX_NODES

WORKER = Path(__file__).with_name("fbx_worker.py")
# Joints times frames: 40 minutes of a Mixamo rig at 120 frames a second.
MAX_SAMPLES = 20_000_000
# The time allowed grows with the file. A Mixamo file needs a fraction of a second.
BASE_SECONDS, SECONDS_PER_MIB = 60.0, 1.0


def sample_take(data: bytes, take: str | int | None) -> tuple[dict[str, Any], np.ndarray]:
    """The worker's description of the file, and its (nodes, frames, 10) local transforms."""
    if importlib.util.find_spec("ufbx") is None:
        raise ModuleNotFoundError("FBX needs ufbx; pip install 'mocax[fbx]'", name="ufbx")
    request = {"take": take, "max_nodes": MAX_NODES, "max_samples": MAX_SAMPLES}
    seconds = BASE_SECONDS + SECONDS_PER_MIB * len(data) / 2**20
    output = _run(b"%b\n%b" % (json.dumps(request).encode(), data), seconds)
    end = output.index(b"\n") + 1
    header = json.loads(output[:end])
    if "error" in header:
        raise ValueError(header["error"])
    return header, np.frombuffer(output, offset=end).reshape(len(header["nodes"]), -1, 10)


def _run(message: bytes, seconds: float) -> bytes:
    # As a script, since importing it from the package would import JAX.
    command = [sys.executable, "-P", str(WORKER)]
    try:
        done = subprocess.run(command, input=message, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise ValueError(f"the FBX reader did not finish in {seconds:.0f} s") from None
    if done.returncode != 0:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_words or f"exit status {done.returncode}"
        raise ValueError(f"the FBX reader crashed, so the file may be damaged ({cause})")
    return done.stdout
