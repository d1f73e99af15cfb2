"""Reading thousands of short decimal numbers from a text at once, exactly as `float` would.

Most are a digit, a point and up to eight more digits. Those eight bytes are read as one integer
and turned into their value by a few multiplications. Any other number goes through `float`.
"""

import numpy as np

_SPACE, _MINUS, _POINT, _ZERO = b" -.0"


def _in_each_byte(value: int) -> np.uint64:
    return np.uint64(value * 0x0101010101010101)


_DIVISORS = np.array([1e8, -1e8])
_ZEROS, _ABOVE_NINE, _TOP_BITS = map(_in_each_byte, (_ZERO, 0x7F - 9, 0x80))
# Each step joins neighbouring groups of digits: the mask that picks them, the factor, the shift.
_JOINS = [
    tuple(map(np.uint64, (mask, 1 + (10**digits << 8 * digits), 8 * digits)))
    for digits, mask in {
        1: 0x0F0F0F0F0F0F0F0F,
        2: 0x00FF00FF00FF00FF,
        4: 0x0000FFFF0000FFFF,
    }.items()
]


def read_columns(text: bytes, starts: np.ndarray, count: int) -> np.ndarray:
    """Return (N, count) float64: the numbers at each of `starts`, with one space after each.

    The text must go on for ten bytes after the last of them.

    Raises:
        ValueError: With the index of the row as its second argument, if one is no number.
    """
    letters = np.frombuffer(text, np.uint8)
    words = np.ndarray((max(len(text) - 7, 0),), "<u8", text, strides=(1,))
    numbers = np.empty((len(starts), count))
    for column in range(count):
        values, ends, is_short = _short_decimals(letters, words, starts)
        rows = (~is_short).nonzero()[0]
        slow = [text[start : text.index(b" ", start)] for start in starts[rows].tolist()]
        values[rows] = _floats(slow, rows)
        ends[rows] = starts[rows] + np.fromiter(map(len, slow), np.intp, len(slow))
        numbers[:, column], starts = values, ends + 1
    return numbers


def _short_decimals(
    letters: np.ndarray, words: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each number's value, where it ends, and whether it has the form for those to hold."""
    is_negative = letters.take(starts) == _MINUS
    first = starts + is_negative
    whole = letters.take(first) - np.uint8(_ZERO)
    digits = words[first + 2] ^ _ZEROS
    others = ((digits + _ABOVE_NINE) | digits) & _TOP_BITS
    # All the bytes before the first that is no digit.
    marks = others >> np.uint64(7)
    kept = (marks - np.uint64(1)) & ~marks
    ends = first + 2 + (np.bitwise_count(kept) >> 3)
    digits &= kept
    for mask, factor, shift in _JOINS:
        digits &= mask
        digits *= factor
        digits >>= shift
    # Both sides of the division are exact, so it rounds as `float` does.
    values = (whole * 1e8 + digits.view(np.int64)) / _DIVISORS.take(is_negative.view(np.uint8))
    is_short = (whole < 10) & (letters.take(first + 1) == _POINT) & (letters.take(ends) == _SPACE)
    return values, ends, is_short


def _floats(words: list[bytes], rows: np.ndarray) -> list[float]:
    values: list[float] = []
    try:
        values.extend(map(float, words))
    except ValueError:
        word = words[len(values)][:40].decode(errors="replace")
        raise ValueError(f"{word!r} is not a number", rows[len(values)]) from None
    return values
