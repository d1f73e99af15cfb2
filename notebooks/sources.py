"""The clips that the notebooks work on. Each has a "label" and a "subject"."""

import re
from pathlib import Path

import mocax


def open_dataset(folder: str | Path | None) -> mocax.MotionDataset:
    if not folder:
        labels = [{"label": ("walk", "wave")[i % 2], "subject": i // 2} for i in range(24)]
        return mocax.MotionDataset.from_clips(
            mocax.samples.clips(24, representation="6d"), labels=labels
        )
    table = Path(folder, "labels.csv")
    labels = table if table.exists() else _from_name
    return mocax.MotionDataset(folder, labels=labels, target_fps=30, skip_errors=True)


def _from_name(name: str) -> dict[str, str]:
    return {"label": re.split("[/_]", name)[0], "subject": name}
