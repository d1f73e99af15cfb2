"""Refusing a folder whose clips still differ in frame rate, up axis or unit after conversion."""

import itertools
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from mocax.base.text import listed
from mocax.skeleton.voting import group_by

# Two adults differ in size by a smaller factor, and inches and centimetres by a larger one.
UNIT_GAP = 2.0


class Facts(NamedTuple):
    """A clip's rate and size as it is served, and the up axis of its file if that shows.

    The size is None for a clip without bones. `unit` is in metres, if the body's size shows one.
    """

    fps: float | None
    up: str | None
    size: float | None
    unit: float | None = None


def check_mix(facts: Mapping[str, Facts], *, is_stood_up: bool) -> None:
    ups = _grouped({name: fact.up for name, fact in facts.items()})
    unclear = ups.pop(None, [])
    if is_stood_up:
        # A clip that shows no up axis takes the others', which they must then agree on.
        ups = {**ups, "unknown": unclear} if unclear and len(ups) > 1 else {}
    rates = _grouped({name: f"{fact.fps} fps" for name, fact in facts.items()})
    sizes = {name: fact.size for name, fact in facts.items() if fact.size is not None}
    bones = _grouped({name: "bones" if name in sizes else "no bones" for name in facts})
    if len(units := {facts[name].unit for name in sizes}) == 1 and None not in units:
        # A child beside an adult is no mix.
        sizes = {}
    turn = "" if is_stood_up else "target_world_up= to turn them, or "
    kinds = {
        "frame rate (pass target_fps= to resample them, or fps= to say what they have)": rates,
        f"up axis (pass {turn}up_axis= to say what they have)": ups,
        "unit (pass target_unit=, and unit= if need be)": _grouped(_size_classes(sizes)),
        "whether they have bones (pass body_models= to give the SMPL files theirs)": bones,
    }
    if mixed := [_described(kind, groups) for kind, groups in kinds.items() if len(groups) > 1]:
        raise ValueError("\n".join(mixed))


def _size_classes(sizes: Mapping[str, float]) -> dict[str, str]:
    names = sorted(sizes, key=sizes.__getitem__)
    classes, smallest = {}, min(sizes.values(), default=0)
    for before, name in itertools.pairwise([*names[:1], *names]):
        if sizes[name] > UNIT_GAP * sizes[before]:
            smallest = sizes[name]
        classes[name] = f"bones that add up to {smallest:.3g} or a little more"
    return classes


def _grouped(values: Mapping[str, Hashable]) -> dict[Hashable, list[str]]:
    """The names that have each value, sorted."""
    return {values[names[0]]: names for names in group_by(sorted(values), values.get)}


def _described(kind: str, groups: Mapping[Hashable, list[str]]) -> str:
    commonest, *others = sorted(groups, key=lambda value: -len(groups[value]))
    lines = [f"  {commonest}: {listed(groups[commonest], 3)}"]
    lines += [f"  {value}: {listed(groups[value], 100)}" for value in others]
    return "\n".join([f"the files differ in {kind}", *lines])
