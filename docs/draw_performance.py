"""Plot the first table of performance.md: python docs/draw_performance.py"""

import re
from pathlib import Path

from matplotlib.figure import Figure

HERE = Path(__file__).parent
ROW = re.compile(r"^\| ([\w ]+) \| ([\d,]+) ms \| ([\d.]+) ms \| \**([\d.]+)", re.MULTILINE)

if __name__ == "__main__":
    names, peer, ours, ratios = zip(
        *ROW.findall((HERE / "performance.md").read_text()), strict=True
    )
    figure = Figure(figsize=(7, 2.6), layout="constrained")
    axes, rows = figure.subplots(), range(len(names))
    milliseconds = [[float(x.replace(",", "")) for x in column] for column in (peer, ours)]
    axes.barh([x - 0.2 for x in rows], milliseconds[0], 0.4, color="#aaaaaa", label="pybvh-ml")
    bars = axes.barh([x + 0.2 for x in rows], milliseconds[1], 0.4, color="#0072b2", label="mocax")
    axes.bar_label(bars, [f"{ratio} times as fast" for ratio in ratios], padding=4, fontsize=9)
    axes.set_yticks(rows, names)
    axes.set_xlabel("milliseconds for 256 clips, on one core")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(HERE / "performance.png", dpi=100)
