"""Running a function of one clip on everyone in a scene, and what they then share."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base import hashing
from mocax.base.arrays import Array, Flag, namespace

T = TypeVar("T")

_PEOPLE = "mocax_people"


def over_people(fn: Callable[..., T], *by_person: Any) -> T:
    """`vmap(fn)` over a scene's people, in which `personal_key` and `of_lead` know of the scene."""
    return jax.vmap(fn, axis_name=_PEOPLE)(*by_person)


def personal_key(key: jax.Array) -> jax.Array:
    """In a scene, another key for each person. Elsewhere, `key` itself."""
    person = _person()
    return key if person is None else hashing.fold_in(key, person.astype(np.uint32))


def of_lead(value: T, is_present: Flag) -> T:
    """In a scene, the `value` of the first person who `is_present`. Elsewhere, `value` itself.

    One origin or pivot for everyone keeps the distances between them.
    """
    if namespace(value, is_present) is np or (person := _person()) is None:
        return value
    count = jax.lax.axis_size(_PEOPLE)
    rank = jnp.where(is_present, person, count + person)
    is_lead = rank == jax.lax.pmin(rank, _PEOPLE)
    return jax.lax.psum(jax.tree.map(lambda x: jnp.where(is_lead, x, 0), value), _PEOPLE)


def of_everyone(value: Array) -> Array:
    """In a scene, each person's `value` along a new first axis. Elsewhere that axis has size 1."""
    if namespace(value) is np or _person() is None:
        return value[None]
    return jax.lax.all_gather(value, _PEOPLE)


def own_entry(by_person: Array) -> Array:
    """In a scene, this person's entry along the first axis. Elsewhere, the only one."""
    person = _person()
    return by_person[0 if person is None else person]


def _person() -> Array | None:
    try:
        return jax.lax.axis_index(_PEOPLE)
    except NameError:
        return None
