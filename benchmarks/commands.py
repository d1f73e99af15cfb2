"""Time each command from its start to its exit, beside a script that does the same with pybvh.

    taskset -c 0 python benchmarks/commands.py FOLDER

FOLDER holds BVH files of one rig. Each command runs on one of them and on all. The runs that count
find the compilation cache and Python's bytecode cache filled.
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from timing import describe_machine, median_seconds

READ = """
import sys, pathlib, pybvh
source, output = map(pathlib.Path, sys.argv[1:])
output.mkdir()
for path in source.glob("*.bvh"):
    bvh = pybvh.read_bvh_file(path)
"""
WRITE = READ + "    bvh.write(output / path.name)"
PREPARE = """
import sys, pybvh_ml
pybvh_ml.preprocess_directory(sys.argv[1], sys.argv[2] + ".npz")
"""
# The command's arguments, and what the peer does and its script.
ROWS = {
    "inspect {source}": ("Reads", READ),
    "convert {source} {output}": ("Reads and writes", WRITE),
    "convert {source} {output} --to glb": ("Reads and writes BVH", WRITE),
    "convert {source} {output} --to smpl22": ("Reads and writes", WRITE),
    "augment {source} {output} --copies 1": ("Reads and writes", WRITE),
    "prepare {source} {output}.npz": ("Prepares", PREPARE),
}


def run(command: list[str], scratch: Path) -> None:
    shutil.rmtree(scratch / "results", ignore_errors=True)
    (scratch / "results").mkdir()
    caches = dict.fromkeys(("XDG_CACHE_HOME", "PYTHONPYCACHEPREFIX"), str(scratch / "cache"))
    settings = os.environ | caches | {"PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run(command, check=True, capture_output=True, env=settings)


def cell(arguments: str, script: str, source: Path, scratch: Path) -> str:
    places = {"source": str(source), "output": str(scratch / "results" / "output")}
    ours = [str(Path(sys.executable).with_name("mocax"))]
    ours += [word.format(**places) for word in arguments.split()]
    commands = {"mocax": ours, "peer": [sys.executable, "-c", script, *places.values()]}
    seconds = median_seconds(
        {k: functools.partial(run, x, scratch) for k, x in commands.items()}, 3
    )
    return f"{seconds['mocax']:.1f} ({seconds['peer']:.1f})"


def main(folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)]) -> None:
    files = sorted(folder.glob("*.bvh"))
    print(describe_machine())
    print(f"\n| Seconds (the peer's) | The peer | 1 file | {len(files)} files |\n{'|---' * 4}|")
    with tempfile.TemporaryDirectory() as name:
        (single := Path(name, "single")).mkdir()
        shutil.copy(files[0], single)
        for arguments, (job, script) in ROWS.items():
            cells = [cell(arguments, script, source, Path(name)) for source in (single, folder)]
            title = " ".join(word for word in arguments.split() if "{" not in word)
            print(f"| `{title}` | {job} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
