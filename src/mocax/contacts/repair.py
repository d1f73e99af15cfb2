"""Restoring the contacts of a reference on a clip, for one person or for all of a scene."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.pytree import rows_of, stack_rows
from mocax.contacts.anchors import Pull, Thing
from mocax.contacts.bending import EndTurns, corrected
from mocax.contacts.easing import Easing
from mocax.contacts.figure import ANKLES, ARMS, LEGS, WRISTS, Body
from mocax.contacts.floor import Floor
from mocax.contacts.reach import Correction, Request, solve
from mocax.kinematics.contacts import foot_targets
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.ops.space import of_everyone, own_entry
from mocax.rotations import planes
from mocax.rotations.planes import Planes, least, zero_unless
from mocax.skeleton.axes import Axis
from mocax.skeleton.skeleton import feet_of

# The track whose labels are used if no other is named.
LABELS = "contact"

_NO_LABELS = (
    "contacts are found by distance, because the track {!r} is no 'joint' or 'foot' track with one "
    "value for each; give it that kind, or another name"
)

OnFloor = Callable[[Planes], Planes]


def track_points(clip: WorkingClip, name: str) -> Planes:
    """(K, F) the points of a track."""
    values = clip.tracks[name].values.astype(clip.dtype)
    return planes.split(values.reshape(len(values), -1, values.shape[-1]))


def things_of(clip: WorkingClip, reference: WorkingClip) -> dict[str, Thing]:
    """The tracks of points that both have."""
    shapes = [
        {
            name: x.values.shape
            for name, x in own.tracks.items()
            if x.kind == "point" and x.values.size
        }
        for own in (clip, reference)
    ]
    names = [name for name, shape in shapes[0].items() if shapes[1].get(name) == shape]
    return {x: Thing(track_points(reference, x), track_points(clip, x)) for x in names}


class Repair(NamedTuple):
    """One person's part in restoring contacts. A scene's people must be solved together."""

    body: Body
    request: Request
    ends: EndTurns
    up: Axis

    @classmethod
    def of(
        cls,
        new: Body,
        old: Body,
        things: Iterable[Thing],
        on_floor: OnFloor | None,
        *,
        labels: str = LABELS,
        moves_to_zero: bool = False,
    ) -> Self:
        """Work out what the floor and the tracks ask of the `new` body.

        Args:
            new: The body to correct.
            old: The reference, in the same unit and axes. It may have another rig.
            things: The tracks that can be held.
            on_floor: Where a place of the reference is on the new body's floor. With None it is
                the same place, and the feet are taken to be planted already.
            labels: The name of the track of labels, which need not be there.
            moves_to_zero: Whether the new body was put on a floor at 0 if the old one was near it.
        """
        up, before, easing = new.clip.up_axis(), old.figure, Easing.of(new.clip)
        floor = Floor.under(old, up, moves_to_zero=moves_to_zero)
        ankles, wrists = (planes.rows(before.marks, x) for x in (ANKLES, WRISTS))
        touches = _labels(old if labels in old.clip.tracks else new, labels)
        on_feet, on_hands = (
            Pull.to_stay(planes.rows(new.figure.marks, rows), is_labelled=x is not None)
            for rows, x in zip((ANKLES, WRISTS), touches, strict=True)
        )
        on_hands = on_hands.plus(
            floor.pull(before, new.figure, on_floor(wrists) if on_floor else wrists)
        )
        for thing in (x.handled_by(before, easing) for x in things):
            on_feet = on_feet.plus(thing.pull(before, ANKLES, easing, up))
            on_hands = on_hands.plus(thing.pull(before, WRISTS, easing, up))
        standing, steps, feet = floor.standing(before, new.figure), planes.scale(ankles, 0), None
        standing = easing.faded(before.has_limbs(LEGS) & new.figure.has_limbs(LEGS), standing)
        if on_floor:
            is_down = 1 if touches[0] is None else easing.covered(touches[0])
            steps, feet = _planting(new, old, on_floor, standing * is_down)
        room, flattening = floor.room(before, new)
        request = Request(before, new.figure, (on_feet, on_hands), touches, standing, steps, room)
        return cls(new, request, EndTurns(feet, None, flattening), up)

    def turning_hands(self, turn: Planes, shares: Array) -> Self:
        """With each hand making its (2, F) share of a small turn, as what it holds does."""
        held = planes.normalize((turn[0] * shares + 1 - shares, *planes.scale(turn[1:], shares)))
        return self._replace(ends=self.ends._replace(held=held))

    def done(self) -> WorkingClip:
        """The corrected clip. Within `over_people`, the others of the scene count."""
        found = self._solved(jax.tree.map(of_everyone, self.request))
        return self._made(jax.tree.map(own_entry, found))

    @staticmethod
    def together(people: Sequence["Repair"]) -> list[WorkingClip]:
        """`done` for the people of a NumPy scene."""
        found = people[0]._solved(stack_rows([x.request for x in people]))
        return [x._made(own) for x, own in zip(people, rows_of(found), strict=True)]

    def _solved(self, requests: Request) -> Correction:
        """The people come first in both the argument's arrays and the result's."""
        easing, can_lean = Easing.of(self.body.clip), self.body.parts.waist is not None
        # With anything of this person's own in it, `vmap` would solve the scene once for each.
        easing = easing._replace(length=of_everyone(easing.length)[0])
        everyone = jax.tree.map(lambda x: x.swapaxes(0, 1), requests)
        found = solve(everyone, easing, self.up, can_lean=can_lean)
        return jax.tree.map(lambda x: x.swapaxes(0, 1), found)

    def _made(self, found: Correction) -> WorkingClip:
        old, new = self.request.old, self.request.new
        known = namespace(found).concatenate(
            [old.has_limbs(x) & new.has_limbs(x) for x in (LEGS, ARMS)]
        )
        return corrected(self.body, found, self.ends, known, self.up)


def _planting(
    new: Body, old: Body, on_floor: OnFloor, weights: Array
) -> tuple[Planes, Planes | None]:
    """How far each ankle moves to put its toe in its footprint, and each foot's turn."""
    toes = {foot[0]: foot[-1] for foot in feet_of(resolve.rig(new.clip.skeleton, "keep_contacts"))}
    feet = [(ankle, toes.get(ankle, ankle)) for *_, ankle in new.parts.limbs[:2]]
    ankles, rows = np.transpose(feet)
    known = least([x.world.known[own] for x in (new, old) for own in (ankles, rows)])
    own, wanted = (
        x.world._replace(points=zero_unless(x.world.known, x.world.points)) for x in (new, old)
    )
    targets, turns = foot_targets(
        own, wanted, feet, on_floor, namespace(known).where(known, weights, 0)
    )
    return zero_unless(
        known, planes.subtract(targets, planes.rows(new.figure.marks, ANKLES))
    ), turns


def is_labels(clip: WorkingClip, name: str) -> bool:
    track = clip.tracks.get(name)
    return track is not None and track.kind in ("joint", "foot") and track.values.ndim == 2


def _labels(body: Body, name: str) -> tuple[Array | None, Array | None]:
    """(2, F) for the feet and for the hands: 1 where any of its joints is labelled as touching."""
    if not is_labels(body.clip, name):
        if name in body.clip.tracks:
            warnings.warn(_NO_LABELS.format(name), stacklevel=2)
        return None, None
    track, rig = body.clip.tracks[name], resolve.rig(body.clip.skeleton, "keep_contacts")
    by_foot = [joint for foot in feet_of(rig) for joint in foot]
    joints = [*range(rig.num_joints)] if track.kind == "joint" else by_foot
    flags, xp = track.values.astype(body.clip.dtype).T > 0.5, namespace(track)

    def of(parts: Sequence[Sequence[int]]) -> Array | None:
        rows = [[joints.index(x) for x in part if x in joints] for part in parts]
        touches = [flags[np.array(x, int)].any(axis=0) for x in rows]
        return xp.stack(touches).astype(body.clip.dtype) if all(rows) else None

    return of(body.parts.extremities[:2]), of(body.parts.extremities[2:4])
