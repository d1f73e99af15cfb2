"""A robot's motion as CSV, in the layout of Unitree's data sets.

A row is MuJoCo's `qpos`, except that the root's quaternion is written as x, y, z, w. A header
may give another order. The file names neither its robot nor its frame rate.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import jax
import numpy as np

from mocax.io.errors import LineError
from mocax.io.export import in_float64
from mocax.io.recording import Recording, Request
from mocax.kinematics.hinges import JointTable, path_and_rotations, qpos_of, table_of
from mocax.motion.arrays import MotionArrays
from mocax.skeleton.lookups import body_size

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# What each counts for. Semicolons and tabs may go with decimal commas, and commas with spaces.
_DELIMITERS = {";": 2.0, "\t": 2.0, ",": 1.0, " ": 0.01}
_ROOT_COLUMNS = 7
_SAMPLE_BYTES = 2**16
# In radians. A simulator's limits are soft, and its recordings pass them a little.
_PAST_LIMIT = 0.5
_FURTHEST = 1e6
# In the length of all the robot's bones. Stairs start at the floor.
_HIGHEST = 3
# The titles of a column that counts rows, and of a quaternion's real part.
_COUNTER, _W = re.compile(r"(t|time|timestamp|frame|index|step)\b|$"), re.compile(r"w\W*$")


def read_robot_csv(path: Path, request: Request) -> Recording:
    rig = request.robot
    if rig is None:
        raise ValueError("a CSV file does not name its robot; pass skeleton=robot.skeleton")
    if request.fps is None:
        raise ValueError("a CSV file does not state its frame rate; pass fps=30 for Unitree's")
    table = table_of(rig, "load")
    header, rows = _table(request.bytes_of(path))
    columns = _columns(header, table, rig.joint_names)
    lines = [line for line, _ in rows]
    qpos = _numbers(rows, len(columns), int(columns.min()))[:, columns]
    _refuse_other_values(qpos, lines, table, rig.joint_names)
    if qpos[:, 2].min() > _HIGHEST * body_size(rig):
        raise ValueError(f"its root is never below {qpos[:, 2].min():g} m; is it in centimetres?")
    root_pos, rotations = path_and_rotations(qpos, table)
    rig = jax.tree.map(lambda bones: np.asarray(bones, np.float64), rig)
    clip = MotionArrays(
        root_pos=root_pos, joint_rot=rotations, skeleton=rig, representation="quat", fps=request.fps
    )
    return Recording(clip, is_rigged=True)


def write_robot_csv(clip: MotionArrays, file: BinaryIO) -> None:
    qpos = np.array(qpos_of(in_float64(clip), "a CSV file"))
    qpos[:, 3:7] = np.roll(qpos[:, 3:7], -1, axis=1)
    np.savetxt(file, qpos, fmt="%.6f", delimiter=",")


def holds_robot_poses(path: Path) -> bool:
    """Whether an early row is all numbers, and enough of them. Those of a label file are not."""
    with path.open("rb") as file:
        rows = itertools.islice(_rows(file.read(_SAMPLE_BYTES)), 20)
    return any(
        len(cells) > _ROOT_COLUMNS and all(map(_NUMBER.fullmatch, cells)) for _, cells in rows
    )


def _rows(data: bytes) -> Iterator[tuple[int, list[str]]]:
    """The cells of each line that has any, with the line's number."""
    from bs4 import UnicodeDammit

    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    delimiter = max(_DELIMITERS, key=lambda x: _DELIMITERS[x] * text.count(x, 0, _SAMPLE_BYTES))
    reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            # A spreadsheet's errors begin with # too.
            if cells and not (cells[0].startswith("#") and _is_heading(cells)):
                yield reader.line_num, cells
    except csv.Error as error:
        raise LineError(reader.line_num, str(error)) from None


def _table(data: bytes) -> tuple[list[list[str]], list[tuple[int, list[str]]]]:
    """Any titles and headers, and then the rows below them with their lines."""
    rows = list(_rows(data))
    header = [cells for _, cells in itertools.takewhile(lambda row: _is_heading(row[1]), rows)]
    if len(header) == len(rows):
        raise ValueError("it has no row of at least seven numbers")
    return header, rows[len(header) :]


def _columns(header: list[list[str]], table: JointTable, names: tuple[str, ...]) -> np.ndarray:
    """The file's column for each entry of `qpos`: as a header says, or else as Unitree's are."""
    width, hinges = len(table.order(4)), table.rows("hinge")
    titles = [x.lower() for x in next((x for x in header if len(x) >= width), [])]
    first = int(len(titles) == width + 1 and bool(_COUNTER.match(titles[0])))
    columns = first + np.arange(width)
    if not (titles and _W.search(titles[first + 3])):
        columns[3:7] = np.roll(columns[3:7], 1)
    named = [names[joint].lower() for joint in hinges]
    if named and {*named} <= {*titles[first + _ROOT_COLUMNS : first + width]}:
        columns[np.argsort(table.order(4))[-len(hinges) :]] = [*map(titles.index, named)]
    return columns


def _numbers(rows: list[tuple[int, list[str]]], width: int, extra: int) -> np.ndarray:
    """The rows must have the `width` of `qpos`, after that many `extra` columns."""
    values = np.empty((len(rows), extra + width))
    for index, (line, cells) in enumerate(rows):
        if len(cells) != extra + width:
            raise LineError(
                line,
                f"it has {len(cells) - extra} columns, and this robot has {width}: its position, "
                f"its quaternion and {width - _ROOT_COLUMNS} for its joints",
            )
        try:
            values[index] = [float(cell.replace(",", ".")) for cell in cells]
        except ValueError:
            bad = next((x for x in cells if not _NUMBER.fullmatch(x)), "")
            raise LineError(line, f"{bad[:40]!r} is not a number") from None
    return values


def _is_heading(cells: list[str]) -> bool:
    """pandas calls unnamed columns 0, 1, 2 and so on, and gives its index no title."""
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    is_cut_row = 1 < numbers == len(cells)
    titles = cells if cells[0] else cells[1:]
    return (numbers < _ROOT_COLUMNS and not is_cut_row) or titles == [*map(str, range(len(titles)))]


def _refuse_other_values(
    qpos: np.ndarray, lines: list[int], table: JointTable, names: tuple[str, ...]
) -> None:
    for row, column in np.argwhere(~(np.abs(qpos) < _FURTHEST))[:1]:
        raise LineError(lines[row], f"{qpos[row, column]:g} is no position or angle of a robot")
    ours = qpos[:, np.argsort(table.order(4))]
    hinges = table.rows("hinge")
    quats, angles = np.split(ours[:, 3:], [ours.shape[1] - 3 - len(hinges)], axis=1)
    sizes = np.linalg.norm(quats.reshape(len(quats), 4, -1), axis=1)
    for row, _ in np.argwhere(np.abs(sizes - 1) > 0.02)[:1]:
        raise LineError(
            lines[row], "a quaternion, such as that in columns 4 to 7, is not of length 1"
        )
    low, high = (table.limits[hinges] + table.zeros[hinges, None]).T
    beyond = (angles < low[None] - _PAST_LIMIT) | (angles > high[None] + _PAST_LIMIT)
    for row, hinge in np.argwhere(beyond)[:1]:
        raise LineError(
            lines[row],
            f"{names[hinges[hinge]]!r} is at {angles[row, hinge]:g}, far outside its range of "
            f"{low[hinge]:.3g} to {high[hinge]:.3g} radians; is it in degrees, or another robot's?",
        )
