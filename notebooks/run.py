"""Run the code of notebooks, each in a process of its own: python notebooks/run.py NOTEBOOK..."""

import json
import os
import subprocess
import sys
from pathlib import Path


def run(notebook: Path) -> None:
    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    print(f"== {notebook}", flush=True)
    beside = {"PYTHONPATH": str(notebook.parent)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | beside, check=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        run(Path(name))
