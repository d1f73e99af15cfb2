"""Captions as numbers: each text is encoded once, and a batch picks rows of the result."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.data.kinds import as_numbers
from mocax.data.source import CAPTION, Source

Encoder = Callable[[list[str]], Any]

# How many texts an encoder gets at once, so that a language model's activations fit in memory.
_TEXTS_A_CALL = 256


class Captions(NamedTuple):
    """The captions that each row of a table draws from, on the host or on the device.

    Attributes:
        codes: An array, or a dict of them, with a row for each text.
        pairs: (M, 2) the text of each caption, and that of its mirror image.
        firsts: Where in `pairs` the captions of each row start.
        counts: How many each row has.
    """

    codes: Any
    pairs: Array
    firsts: Array
    counts: Array

    def drawn(self, rows: Array, chances: Array) -> tuple[Any, Any]:
        """A caption for each row and its mirror image, given a number in [0, 1) for each."""
        xp = namespace(self, rows, chances)

        def take(array: Array, at: Array) -> Array:
            return xp.take(array, at, axis=0, mode="clip")

        counts = take(self.counts, rows)
        chosen = xp.minimum((chances * counts.astype(chances.dtype)).astype(np.int32), counts - 1)
        pair = take(self.pairs, take(self.firsts, rows) + chosen)
        own, other = (
            jax.tree.map(lambda x, i=i: take(x, pair[..., i]), self.codes) for i in (0, 1)
        )
        return own, other

    def of_rows(self, rows: np.ndarray) -> Self:
        """The captions of just these rows, and just the codes that those need."""
        used, pairs = np.unique(self.pairs, return_inverse=True)
        codes = jax.tree.map(lambda x: x[used], self.codes)
        pairs = pairs.reshape(-1, 2).astype(np.int32)
        return type(self)(codes, pairs, self.firsts[rows], self.counts[rows])


class CodeBook:
    """The distinct captions of some clips and of their mirror images, and the code of each.

    With no encoder, a text's code is its place in `texts`.
    """

    def __init__(self, source: Source, indices: Iterable[int], encode: Encoder | None) -> None:
        columns = source.labels[CAPTION], source.other_sides[CAPTION]
        self.texts = sorted({text for i in indices for column in columns for text in column[i]})
        self._numbers = {text: number for number, text in enumerate(self.texts)}
        numbers = np.arange(len(self.texts), dtype=np.int32)
        self._codes = numbers if encode is None or not self.texts else _encoded(self.texts, encode)

    def captions(self, count: int, entries: Iterable[tuple[int, str, Any, Any]]) -> Captions:
        """For `count` rows. An entry is a row, its clip's name, its captions and their images."""
        firsts, counts = np.zeros((2, count), np.int32)
        pairs: list[tuple[int, int]] = []
        # The windows of a take share one list.
        seen: dict[int, int] = {}
        for row, name, own, other in entries:
            if id(own) not in seen:
                seen[id(own)] = len(pairs)
                pairs += zip(self._numbered(own, name), self._numbered(other, name), strict=True)
            firsts[row], counts[row] = seen[id(own)], len(own)
        return Captions(self._codes, np.array(pairs, np.int32), firsts, counts)

    def _numbered(self, texts: Sequence[str], owner: str) -> list[int]:
        if not texts:
            raise ValueError(f"{owner} has no caption; filter it out, or choose keys=")
        try:
            return [self._numbers[text] for text in texts]
        except KeyError as error:
            raise ValueError(
                f"the caption {error} of {owner} was never encoded. If a transform wrote it, "
                "make that change in the encode= of with_captions"
            ) from None


def _encoded(texts: list[str], encode: Encoder) -> Any:
    chunks = (texts[i : i + _TEXTS_A_CALL] for i in range(0, len(texts), _TEXTS_A_CALL))
    parts = [_checked(encode(chunk), len(chunk)) for chunk in chunks]
    shapes = (jax.tree.map(lambda x: x.shape[1:], part) for part in parts)
    for first, other in itertools.pairwise(shapes):
        if first != other:
            raise ValueError(
                f"encode gave some captions codes of shape {first} and others of {other}; "
                "have it pad every caption to one fixed length"
            )
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def _checked(codes: Any, count: int) -> Any:
    # A tokeniser's own kind of mapping is no pytree.
    if isinstance(codes, Mapping):
        return {name: _checked(value, count) for name, value in codes.items()}
    try:
        array = as_numbers(CAPTION, codes, "encode")
    except ValueError:
        array = np.zeros(())
    if array.shape[:1] != (count,):
        raise ValueError(
            f"encode gets a list of {count} captions, and must give an array of numbers with a "
            "row for each, or a dict of such arrays. Pad tokens to one fixed length"
        )
    return array
