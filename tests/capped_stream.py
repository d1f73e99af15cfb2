"""Run by test_durability.py. It streams a prepared file under a cap on the process's memory.

    python capped_stream.py FILE RLIMIT_DATA|RLIMIT_AS SPARE_MIB

The cap is what the process holds after its first batches, plus the spare. It prints sizes in MiB.
"""

import itertools
import json
import re
import resource
import sys
from pathlib import Path

import numpy as np

import mocax

BATCH, FRAMES = 8, 256
COUNTERS = {"RLIMIT_DATA": "VmData", "RLIMIT_AS": "VmSize"}


def mib(counter):
    return int(re.search(rf"{counter}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def batches(dataset, **options):
    return dataset.windows(FRAMES).stream(BATCH, **options)


def main(path, limit, spare):
    # Threads and the back end reserve their address space before the cap is set.
    small = mocax.MotionDataset.from_clips(
        [mocax.MotionDataset.from_preprocessed(path)[0]["motion"]]
    )
    list(itertools.islice(batches(small, num_epochs=None), 20))
    cap, resident = mib(COUNTERS[limit]) + spare, mib("VmHWM")
    resource.setrlimit(getattr(resource, limit), (cap * 2**20,) * 2)
    dataset = mocax.MotionDataset.from_preprocessed(path)
    frames = sum(int(np.asarray(x.motion.length).sum()) for x in batches(dataset))
    print(json.dumps({"frames": frames, "cap": cap, "before": resident, "peak": mib("VmHWM")}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
