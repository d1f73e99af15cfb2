"""An epoch's order: the rows, sorted by the number that Grain's `index_shuffle` gives each.

Grain answers for one row at a time, which takes about as long as reading that row's window. Here
the same cipher runs on all rows at once. Seeds and checkpoints depend on its exact numbers.
"""

import functools

import numpy as np

# With Grain's usual 4 rounds, neighbours would stay near each other.
_ROUNDS = 32
_FEWEST_BITS = 8


@functools.lru_cache(maxsize=8)
def permutation(count: int, seed: int) -> np.ndarray:
    """`count` rows, sorted by their Simon ciphers (Beaulieu et al. 2013)."""
    bits = max(_FEWEST_BITS, -(-count.bit_length() // 2))
    high, low = np.divmod(np.arange(count), 2**bits)
    scrambled = _round_function(bits)
    for key in _round_keys(seed):
        high, low = low, high ^ scrambled[low] ^ key % 2**bits
    return np.argsort(high << bits | low)


@functools.cache
def _round_function(bits: int) -> np.ndarray:
    """Simon's mixing of a word, as a table."""
    words = np.arange(2**bits)
    by_1, by_2, by_8 = ((words << x | words >> bits - x) % 2**bits for x in (1, 2, 8))
    return by_1 & by_8 ^ by_2


def _round_keys(seed: int) -> list[int]:
    """What C++'s `std::seed_seq{seed}` generates. The constants are the standard's for 32 words."""
    keys = [0x8B8B8B8B] * _ROUNDS
    places = [(k, (k + 14) % _ROUNDS, (k + 17) % _ROUNDS) for k in range(_ROUNDS)]
    for k, near, far in places:
        mixed = _stirred(keys[k] ^ keys[near] ^ keys[k - 1], 1664525)
        keys[k] = mixed + {0: 1, 1: 1 + seed}.get(k, k)
        keys[near] += mixed
        keys[far] += keys[k]
    for k, near, far in places:
        mixed = _stirred(keys[k] + keys[near] + keys[k - 1], 1566083941)
        keys[k] = mixed - k
        keys[near] ^= mixed
        keys[far] ^= keys[k]
    return keys


def _stirred(word: int, factor: int) -> int:
    word %= 2**32
    return (word ^ word >> 27) * factor
