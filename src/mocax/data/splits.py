"""Splitting clips so that no group is on two sides, and every class is on all of them."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from pathlib import PurePosixPath
from typing import TypeVar

import numpy as np

from mocax.base.checks import check_choice
from mocax.base.messages import listed
from mocax.data.source import Source
from mocax.io.ntu import is_bad_sample, ntu_labels

# --- Grouping copies, windows and spans with the clips that they were made from, by their names.

_COPY = re.compile(r"(_aug\d{3,})+$")
_SPANS = re.compile(r"(\[\d+:\d+\])+$")


def span_name(name: str, start: int, count: int) -> str:
    return f"{name}[{start}:{start + count}]"


def take_name(name: str) -> str:
    """The name of the clip that a window or a span lies in. Any other name stays."""
    return _SPANS.sub("", name) if name.endswith("]") else name


def _take_names(source: Source) -> list[str]:
    """The take that each clip shows. HumanML3D's mirror copies have an "M" before its name."""
    takes = [*map(take_name, source.names)]
    known = set(takes) if source.has_captions else ()
    return [x[1:] if x.startswith("M") and x[1:] in known else x for x in takes]


def find_originals(names: Sequence[str]) -> dict[str, list[str]]:
    """For each copy among `names`, the clips that it may have been made from.

    A copy keeps the end of its source's path, so those that share the longest end are meant, and
    of these the nearest. If there is none, the result is the name that it would have.
    """
    by_ending, names = defaultdict(list), list(dict.fromkeys(names))
    for name in (name for name in names if not _COPY.search(name)):
        for ending in _endings(name):
            by_ending[ending].append(name)
    originals = {}
    for copy in filter(_COPY.search, names):
        bare = _COPY.sub("", copy)
        found = next((by_ending[x] for x in _endings(bare) if x in by_ending), [bare])
        folders = set(PurePosixPath(bare).parents)
        shared = [len({*PurePosixPath(x).parents} & folders) for x in found]
        nearest = max(shared)
        originals[copy] = [x for x, count in zip(found, shared, strict=True) if count == nearest]
    return originals


def groups_with_copies(
    names: Sequence[str], all_names: Sequence[str], group_of: Callable[[int], Hashable]
) -> list[Hashable]:
    """The group of each of `names`, such that a copy shares one with its source and siblings.

    A copy in or below its source's folder takes the source's group. Any other copy might come
    from a namesake, so its own group is merged with those of its possible sources.
    """
    originals, places = find_originals(all_names), {name: i for i, name in enumerate(names)}
    groups = []
    for place, name in enumerate(names):
        sources = [x for x in originals.get(name, ()) if x in places]
        is_sure = len(sources) == 1 and _is_below(name, sources[0])
        groups.append(group_of(places[sources[0]] if is_sure else place))
    families = defaultdict(list)
    for name, group in zip(names, groups, strict=True):
        for original in originals.get(name, [name] if originals else []):
            families[original].append(group)
    return _merged(groups, list(families.values()))


def _endings(name: str) -> list[str]:
    """The path, then without its first folder, and so on."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _is_below(copy: str, source: str) -> bool:
    """Whether the copy's path is the source's, with at most some folders put in."""
    parts = iter(_COPY.sub("", copy).split("/"))
    return all(part in parts for part in source.split("/"))


def _merged(groups: Sequence[Hashable], ties: Sequence[Sequence[Hashable]]) -> list[Hashable]:
    """`groups`, with one of its members standing for all that `ties` connect."""
    parents = {group: group for group in groups}

    def root(group: Hashable) -> Hashable:
        while parents[group] is not group and parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group

    for first, *others in ties:
        for other in others:
            parents[root(other)] = root(first)
    return [root(group) for group in groups]


# --- The splits, including the standard ones of NTU RGB+D.

T = TypeVar("T")
_Cost = tuple[int, int, float]

# Covering every class is NP-hard, so the search gives up after this many moves without a gain.
_PATIENCE = 200
# It starts afresh while a class is missing or a side is off its share by more than the slack.
_TRIES, _SLACK = 8, 0.04
# How many groups are weighed for each move.
_CHOICES = 32
# The share of moves made blindly, which lets the search leave a dead end.
_BLIND_MOVES = 0.3

# NTU RGB+D 60 has the performers up to 40.
_TRAINING_PERFORMERS = {
    *(1, 2, 4, 5, 8, 9, 13, 14, 15, 16, 17, 18, 19, 25, 27, 28, 31, 34, 35, 38),
    *(45, 46, 47, 49, 50, 52, 53, 54, 55, 56, 57, 58, 59, 70, 74, 78, 80, 81, 82, 83, 84, 85, 86),
    *(89, 91, 92, 93, 94, 95, 97, 98, 100, 103),
}
# The number of actions, and the label that puts a clip among those for training, with its values.
_NTU_SPLITS: dict[str, tuple[int, str, Container[int]]] = {
    "ntu60_xsub": (60, "performer", _TRAINING_PERFORMERS),
    "ntu60_xview": (60, "camera", (2, 3)),
    "ntu120_xsub": (120, "performer", _TRAINING_PERFORMERS),
    "ntu120_xset": (120, "setup", range(2, 1000, 2)),
}


def ntu_sides(names: Sequence[str], protocol: str) -> list[list[int]]:
    """The places in `names` for training, and those for testing. See `MotionDataset.ntu_split`."""
    check_choice("protocol", protocol, _NTU_SPLITS)
    num_actions, label, training = _NTU_SPLITS[protocol]
    rows = [ntu_labels(name) or {} for name in names]
    if others := [name for name, row in zip(names, rows, strict=True) if not row]:
        raise ValueError(f"names such as S001C002P003R002A013 are needed, got {listed(others)}")
    sides: list[list[int]] = [[], []]
    for place, row in enumerate(rows):
        if row["action"] <= num_actions and not is_bad_sample(row):
            sides[row[label] not in training].append(place)
    return sides


def split_source(
    source: Source,
    indices: Sequence[int],
    fractions: Sequence[float],
    by: str | Callable[[str], Hashable] | None,
    cover: str | Iterable[str] | None,
    seed: int,
) -> list[list[int]]:
    """For each fraction, the places in `indices` that it gets. See `MotionDataset.split`."""
    takes = _take_names(source)
    names = [takes[index] for index in indices]

    def group_of(place: int) -> Hashable:
        if isinstance(by, str):
            return source.column(by)[indices[place]]
        return by(names[place]) if by else names[place]

    if cover is None:
        cover = filter(source.is_categorical, {"label"} & {*source.labels} or source.labels)
    columns = {x: source.column(x) for x in ([cover] if isinstance(cover, str) else cover)}
    classes = [[(x, column[index]) for x, column in columns.items()] for index in indices]
    return split_groups(groups_with_copies(names, takes, group_of), classes, fractions, seed)


def split_groups(
    groups: Sequence[Hashable],
    classes: Sequence[Sequence[Hashable]],
    fractions: Sequence[float],
    seed: int,
) -> list[list[int]]:
    """For each fraction, the places that it gets, given each place's group and classes."""
    shares = np.asarray(fractions, np.float64)
    if shares.ndim != 1 or not np.all(shares > 0) or not np.isclose(shares.sum(), 1):
        raise ValueError(f"fractions must be above 0 and add up to 1, got {fractions}")
    members = defaultdict(list)
    for place, group in enumerate(groups):
        members[group].append(place)
    if len(members) < len(shares):
        raise ValueError(f"{len(members)} groups cannot fill {len(shares)} splits")
    queue = [members[group] for group in sorted(members, key=repr)]
    # The legacy generator, whose stream NumPy promises to keep: a split must not change.
    random = np.random.RandomState(seed)
    tries: list[tuple[_Cost, list[list[int]]]] = []
    for _ in range(_TRIES):
        random.shuffle(queue)
        held = [list(dict.fromkeys(x for i in places for x in classes[i])) for places in queue]
        deal = _Deal([len(places) for places in queue], held, shares * len(groups))
        if not deal.gaps and not tries:
            return _places(queue, deal)
        _cover(deal, random)
        _balance(deal)
        tries.append((deal.cost(), _places(queue, deal)))
        if not deal.gaps and max(map(abs, deal.excess)) <= _SLACK * len(groups):
            break
    return min(tries)[1]


class _Deal:
    """Which side each group is on, and what that leaves wanting.

    `gaps` holds the classes that could be on more sides, or that the largest side lacks. `excess`
    is how many clips each side has beyond its share.
    """

    def __init__(self, sizes: list[int], held: list[list[Hashable]], targets: np.ndarray) -> None:
        self.sizes, self.sides = sizes, _dealt_by_size(sizes, targets)
        self.holders: dict[Hashable, list[int]] = defaultdict(list)
        for group, classes in enumerate(held):
            for name in classes:
                self.holders[name].append(group)
        self._held = [[x for x in classes if len(self.holders[x]) > 1] for classes in held]
        self._largest = int(np.argmax(targets))
        self._counts = {name: [0] * len(targets) for name in self.holders}
        self.groups_on = [0] * len(targets)
        self.excess: list[float] = (-targets).tolist()
        self.gaps: dict[Hashable, int] = {}
        self._num_gaps = 0
        for group, side in enumerate(self.sides):
            self._add(group, side, 1)

    def cost(self) -> _Cost:
        """Empty sides count most, then missing classes, then the sides' sizes."""
        return self.groups_on.count(0), self._num_gaps, round(sum(x * x for x in self.excess), 3)

    def sides_without(self, name: Hashable) -> list[int]:
        return [side for side, count in enumerate(self._counts[name]) if not count]

    def move(self, moves: Iterable[tuple[int, int]]) -> None:
        """Put each group on its side."""
        for group, side in moves:
            self._add(group, self.sides[group], -1)
            self._add(group, side, 1)
            self.sides[group] = side

    def cost_after(self, moves: Sequence[tuple[int, int]]) -> _Cost:
        back = [(group, self.sides[group]) for group, _ in moves]
        self.move(moves)
        cost = self.cost()
        self.move(back)
        return cost

    def _add(self, group: int, side: int, sign: int) -> None:
        self.groups_on[side] += sign
        self.excess[side] += sign * self.sizes[group]
        for name in self._held[group]:
            counts = self._counts[name]
            counts[side] += sign
            possible = min(len(self.holders[name]), len(counts))
            gap = possible - sum(map(bool, counts)) + (not counts[self._largest])
            self._num_gaps += gap - self.gaps.pop(name, 0)
            if gap:
                self.gaps[name] = gap


def _dealt_by_size(sizes: Sequence[int], targets: np.ndarray) -> list[int]:
    """Each group in turn goes to the side with the most room. No side is left empty."""
    sides, filled = [], np.zeros(len(targets), int)
    for done, size in enumerate(sizes):
        must_fill = len(sizes) - done <= np.sum(filled == 0)
        sides.append(int(np.argmax(filled == 0 if must_fill else targets - filled)))
        filled[sides[-1]] += size
    return sides


def _cover(deal: _Deal, random: np.random.RandomState) -> None:
    """Move groups to the sides that lack their classes, and keep the best state that was seen."""

    def pick(items: Sequence[T]) -> T:
        return items[random.randint(len(items))]

    best, since_best = deal.cost()[:2], list[tuple[int, int]]()
    while any(best) and len(since_best) < _PATIENCE:
        if deal.gaps:
            name = pick(list(deal.gaps))
            groups, side = deal.holders[name], pick(deal.sides_without(name))
        else:
            groups, side = list(range(len(deal.sides))), int(np.argmin(deal.groups_on))
        count = 1 if random.rand() < _BLIND_MOVES else min(_CHOICES, 2 * len(groups))
        choices = dict.fromkeys(pick(groups) for _ in range(count))
        group = min(choices, key=lambda group: deal.cost_after([(group, side)]))
        since_best.append((group, deal.sides[group]))
        deal.move([(group, side)])
        if deal.cost()[:2] < best:
            best, since_best = deal.cost()[:2], []
    deal.move(reversed(since_best))


def _balance(deal: _Deal) -> None:
    """Move or swap groups while that brings the sides nearer to their shares and loses no class."""
    count, before = len(deal.sides), None
    while deal.cost() != before:
        before = deal.cost()
        for group in range(count):
            if max(deal.excess) - min(deal.excess) <= 1:
                return
            own = deal.sides[group]
            options = [[(group, side)] for side in range(len(deal.excess))]
            others = (x % count for x in range(group + 1, group + min(_CHOICES, count)))
            others = (x for x in others if deal.sizes[x] != deal.sizes[group])
            options += [[(group, deal.sides[x]), (x, own)] for x in others if deal.sides[x] != own]
            if deal.cost_after(moves := min(options, key=deal.cost_after)) < deal.cost():
                deal.move(moves)


def _places(queue: Sequence[list[int]], deal: _Deal) -> list[list[int]]:
    splits: list[list[int]] = [[] for _ in deal.excess]
    for places, side in zip(queue, deal.sides, strict=True):
        splits[side] += places
    return [sorted(split) for split in splits]
