"""The points of hands and faces, as "joint:parent" entries for the ready rigs."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

_KNUCKLES = {
    "thumb": ("cmc", "mcp", "ip", "tip"),
    **dict.fromkeys(("index", "middle", "ring", "pinky"), ("mcp", "pip", "dip", "tip")),
}


def hand(name: str, parent: str) -> str:
    """The wrist and then each finger outwards, as MediaPipe and COCO-WholeBody both order them."""
    entries = [f"{name}_wrist:{parent}"]
    for finger, knuckles in _KNUCKLES.items():
        chain = ["wrist", *(f"{finger}_{x}" for x in knuckles)]
        entries += [f"{name}_{x}:{name}_{above}" for above, x in itertools.pairwise(chain)]
    return " ".join(entries)


class Face(NamedTuple):
    """A face's numbered points.

    Attributes:
        name: What each point's name begins with.
        left_of: The partner of each point on the person's right.
        parents: The parent of each point on the right or on the midline. The left mirrors them.
            The point from which all others hang is its own parent.
    """

    name: str
    left_of: Mapping[int, int]
    parents: Mapping[int, int]

    def entries(self, parent: str) -> str:
        left = {x: self.left_of.get(y := self.parents[r], y) for r, x in self.left_of.items()}
        return " ".join(
            f"{self.name}_{point}:{parent if above == point else f'{self.name}_{above}'}"
            for point, above in sorted({**self.parents, **left}.items())
        )

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return [(f"{self.name}_{x}", f"{self.name}_{right}") for right, x in self.left_of.items()]


# MediaPipe numbers the right side and the midline first, and then the left side in the same order.
_MESH_MIDLINE = (0, 1, 2, 4, 5, 6, *range(8, 20), 94, 151, 152, 164, 168, 175, 195, 197, 199, 200)
_MESH_RIGHT = [point for point in range(248) if point not in _MESH_MIDLINE]
# The shortest ways to point 0 along the mesh's edges, with one more edge between the lips.
_MESH_PARENTS = """
    0 19 164 51 1 4 197 163 168 8 151 0 11 12 13 14 15 16 17 94 242 71 231 230 23 110 232 28 157 27
    247 117 201 7 143 111 203 0 12 37 39 72 41 61 125 44 113 126 219 48 205 45 222 225 68 193 173
    185 215 75 99 185 183 53 240 221 65 69 63 66 46 70 11 72 73 60 183 62 62 20 81 38 13 17 85 86 14
    14 178 88 89 90 39 137 2 88 62 2 97 97 142 36 64 104 105 52 91 55 107 108 24 117 232 247 217 218
    123 50 101 101 100 47 196 50 113 141 209 34 114 98 33 115 177 112 220 214 135 123 192 156 32 2
    129 111 145 22 76 187 171 170 169 9 175 22 26 112 143 173 157 158 159 246 139 144 0 39 60 37 6
    210 211 208 138 133 236 199 140 147 87 86 179 180 181 42 74 40 40 207 174 244 133 80 214 122 182
    5 236 195 131 200 18 83 43 165 43 206 92 216 201 49 202 204 57 187 212 213 92 198 79 166 237 190
    28 27 29 247 31 116 229 230 120 120 121 128 227 75 134 241 242 238 99 141 141 112 233 188 33 33
"""
FACE_MESH = Face(
    "face_mesh",
    {right: left for left, right in enumerate(_MESH_RIGHT, start=248)},
    dict(enumerate(map(int, _MESH_PARENTS.split()))),
)

# The 68 points of COCO-WholeBody. Each line runs along the right side, to the point it hangs from.
_LINES = (
    (*range(9), 57, 66, 62, 51, 33, 30, 30),  # The jaw, and then up to the tip of the nose.
    (*range(17, 22), 27, 28, 29, 30),  # The brow and the bridge of the nose.
    (31, 32, 33),
    *((36, 37, 38, 39, 27), (41, 40, 39)),  # The eyelids.
    *((48, 49, 50, 51), (59, 58, 57), (60, 61, 62), (67, 66)),  # The lips.
)
# The points of each run are mirrored in reverse order, so partners add up to the same number.
_RUNS = {
    16: range(8),
    43: range(17, 22),
    66: (31, 32),
    81: range(36, 40),
    87: (40, 41),
    102: (48, 49, 50),
    114: (58, 59),
    124: (60, 61),
    132: (67,),
}
FACE_68 = Face(
    "face",
    {right: total - right for total, run in _RUNS.items() for right in run},
    {point: above for line in _LINES for point, above in itertools.pairwise(line)},
)
