"""Seeded damage to files, and a check that a reader gives a result or an error that names the file.

    check_mutations(path, mocax.load)  # `path` holds a good file

The suite tries a few cases for each reader. Set MOCAX_FUZZ_CASES=5000 for a longer search.
"""

import contextlib
import copy
import json
import os
import random
import re
import resource
import signal
import sys
import warnings
from pathlib import Path

import jax
import numpy as np

# What reading one small file may take. Only a runaway comes near either.
CPU_SECONDS, MEMORY_BYTES = 30, 2**30
SCRAPS = [*(bytes([x]) for x in b"\0\xff\r\n\t -.,;:#\"'()[]{}09e"), b"", b"null", b"\xef\xbb\xbf"]
NUMBERS = [*b"0 1 -1 2.5 255 999999 4294967296 1e30 1e999 1e-320 nan".split(), b"9" * 5000]
VALUES = [None, True, -1, 0, 1, 3, 2.5, 10**6, 1e30, 10**400, float("nan"), "", "x", [], [[]], {}]


def mutated(data, draw):
    """`data` with one to three edits to its bytes, numbers or lines. `draw` is a `Random`."""
    edits = [_byte_edit, _span_edit, _number_edit, _line_edit]
    for edit in draw.choices(edits, k=draw.choice([1, 1, 2, 3])):
        start, end, new = edit(data, draw)
        data = data[:start] + new + data[end:]
    return data


def mutated_json(data, draw):
    """The JSON in `data` with one value replaced or removed. A third get `mutated`'s edits."""
    if draw.random() < 1 / 3:
        return mutated(data, draw)
    root = json.loads(data)
    # Each kind of place is as likely as any other, so that long lists do not take all the draws.
    kinds = {}
    for kind, holder, key in _places(root):
        kinds.setdefault(kind, []).append((holder, key))
    holder, key = draw.choice(draw.choice([*kinds.values()]))
    if draw.random() < 0.15:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(draw.choice(VALUES))
    return json.dumps(root).encode()


def check_mutations(path, read, mutate=mutated, cases=100):
    """Damage the file at `path` in many ways, and call `read(path)` on each.

    Each call must stay under the caps, and either return a pytree whose arrays are finite or raise
    a `ValueError` that names the file. Returns the number of cases that were read and not refused.
    """
    data, num_read = path.read_bytes(), 0
    cases = int(os.environ.get("MOCAX_FUZZ_CASES", cases))
    read(path)
    for seed in range(cases):
        path.write_bytes(mutate(data, random.Random(seed)))
        try:
            num_read += _is_read(path, read)
        except Exception as error:
            error.add_note(f"The seed was {seed}, and the damaged file is still at {path}")
            raise
    path.write_bytes(data)
    assert num_read < cases, "no damage was noticed"
    return num_read


def _is_read(path, read):
    try:
        with _time_cap(), _memory_cap(), warnings.catch_warnings():
            # A reader may warn of what it repaired. NumPy's warnings are faults.
            warnings.simplefilter("ignore", UserWarning)
            warnings.simplefilter("error", RuntimeWarning)
            result = read(path)
    except ValueError as error:
        if path.name not in str(error):
            raise
        return False
    arrays = [x for x in jax.tree.leaves(result) if isinstance(x, np.ndarray | jax.Array)]
    assert all(np.isfinite(x).all() for x in arrays if x.dtype.kind == "f"), "it is not finite"
    return True


@contextlib.contextmanager
def _time_cap():
    """Counts processor time, so a busy machine does not trip it."""

    def stop(*_):
        raise AssertionError(f"reading took more than {CPU_SECONDS} s")

    handler = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)


@contextlib.contextmanager
def _memory_cap():
    """Makes a larger allocation raise `MemoryError`. Only Linux enforces such a limit."""
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and limits[0] == resource.RLIM_INFINITY:
        in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + MEMORY_BYTES, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def _place(data, draw):
    """Most formats keep their structure near one end, so half the places lie there."""
    near = draw.randint(0, min(len(data), 300))
    return draw.choice([near, len(data) - near, *(draw.randint(0, len(data)) for _ in "ab")])


def _byte_edit(data, draw):
    start = _place(data, draw)
    return start, start + 1, draw.choice([draw.randbytes(1), draw.choice(SCRAPS)])


def _span_edit(data, draw):
    """Replace some bytes by a scrap or by one of the file's own words, or repeat them."""
    start = _place(data, draw)
    end = start + draw.choice([0, 1, 8, 60, len(data)])
    words = sorted({*re.findall(rb"[A-Za-z_]+", data)}) or SCRAPS
    return start, end, draw.choice([draw.choice(SCRAPS), draw.choice(words), data[start:end] * 2])


def _number_edit(data, draw):
    match = re.compile(rb"-?\d[\d.]*").search(data, _place(data, draw))
    return (*(match.span() if match else (0, 0)), draw.choice(NUMBERS))


def _line_edit(data, draw):
    """Drop a line or repeat it."""
    place = _place(data, draw)
    start, end = data.rfind(b"\n", 0, place) + 1, data.find(b"\n", place) + 1 or len(data)
    return start, end, data[start:end] * draw.choice([0, 2])


def _places(value, kind=()):
    for key in value if isinstance(value, dict) else range(len(value)):
        own = (*kind, key if isinstance(value, dict) else None)
        yield own, value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key], own)
