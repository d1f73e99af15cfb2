"""Grouping copies, windows and spans with the clips that they were made from, by their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import PurePosixPath

_COPY = re.compile(r"(_aug\d{3,})+$")
_SPANS = re.compile(r"(\[\d+:\d+\])+$")


def span_name(name: str, start: int, count: int) -> str:
    return f"{name}[{start}:{start + count}]"


def take_name(name: str) -> str:
    """The name of the clip that a window or a span lies in. Any other name stays."""
    return _SPANS.sub("", name) if name.endswith("]") else name


def take_names(names: Sequence[str], *, has_mirror_copies: bool) -> list[str]:
    """The take that each clip shows. HumanML3D's mirror copies have an "M" before its name."""
    takes = [*map(take_name, names)]
    known = set(takes) if has_mirror_copies else ()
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
