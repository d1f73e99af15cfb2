"""A stream's order and the places of its windows, for a whole batch at once.

Both are what Grain and NumPy give, bit for bit. Those answer for one clip at a time, and take
several times as long for it as reading its window does.
"""

import functools

import numpy as np

from mocax.base.extras import import_extra

# Grain never shuffles fewer numbers than this. It skips the surplus one by one, in every epoch.
_SMALLEST_SHUFFLE = 2**16
_ROUNDS = 4
# For this many clips, a generator each is quicker than the many small operations on arrays.
_FEW = 8
_LOW_32, _LOW_64, _LOW_128 = (2**bits - 1 for bits in (32, 64, 128))
_PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


def shuffled(positions: np.ndarray, epochs: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The rows at `positions` of `epochs` in `grain.MapDataset.range(count).shuffle(seed)`."""
    rows = np.empty_like(positions)
    for epoch in sorted({*epochs.tolist()}):
        own, key = epochs == epoch, (seed + epoch) & _LOW_32
        if count <= _SMALLEST_SHUFFLE:
            rows[own] = _small_order(count, key)[positions[own]]
        else:
            rows[own] = _large_order(positions[own], count, key)
    return rows


def places(seed: int, epochs: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`np.random.default_rng([seed, epoch, index]).random()` for each epoch and index."""
    if len(indices) <= _FEW:
        pairs = zip(epochs.tolist(), indices.tolist(), strict=True)
        return np.array([np.random.default_rng([seed, *pair]).random() for pair in pairs])
    entropy = np.zeros((4, len(indices)), np.uint32)
    entropy[0], entropy[1], entropy[2] = seed, epochs, indices
    return np.array([_first_uniform(*words) for words in _generator_seeds(entropy).tolist()])


def _large_order(positions: np.ndarray, count: int, key: int) -> np.ndarray:
    # Grain loses the last number if that is a power of four, so one more is shuffled and skipped.
    last = count - 1 + ((count - 1).bit_count() == 1)
    shuffle = import_extra("grain", "grain").experimental.index_shuffle
    rows = np.array([shuffle(position, last, key, _ROUNDS) for position in positions.tolist()])
    return np.where(rows < count, rows, shuffle(last, last, key, _ROUNDS))


@functools.lru_cache(maxsize=8)
def _small_order(count: int, key: int) -> np.ndarray:
    """Encrypt each number with the Simon cipher, again and again until it is below `count`."""
    halves = np.arange(256, dtype=np.uint8)
    high, low = halves[:, None], halves[None]
    for round_key in _round_keys(key):
        mixed = ((low * 2 + (low >> 7)) & low) ^ (low * 4 + (low >> 6))
        high, low = low, high ^ mixed ^ (round_key & 255)
    step = (high.astype(np.uint16) * 256 + low).ravel()
    order = step[:count].copy()
    # A number that has arrived stays where it is. For the others, the steps keep doubling.
    step[:count] = np.arange(count)
    while True:
        for _ in range(16):
            order = step.take(order)
        if order.max() < count:
            return order
        step = step.take(step)


def _round_keys(key: int) -> list[int]:
    """The four numbers that the C++ standard's `seed_seq{key}` generates."""
    words = [0x8B8B8B8B] * 4
    for turn in range(8):
        own, near, far, before = ((turn + x) % 4 for x in (0, 1, 2, 3))
        a, b, c = words[own], words[near], words[before]
        if turn < 4:
            first = _scrambled(a ^ b ^ c, 1664525)
            second = first + (1, 1 + key, 2, 3)[turn]
            words[near], words[far] = b + first, words[far] + second
        else:
            first = _scrambled(a + b + c, 1566083941)
            second = first - own
            words[near], words[far] = b ^ first, words[far] ^ second
        words[own] = second
    return words


def _scrambled(word: int, multiplier: int) -> int:
    word &= _LOW_32
    return (word ^ word >> 27) * multiplier


def _generator_seeds(entropy: np.ndarray) -> np.ndarray:
    """(B, 4) the 64-bit words that `np.random.SeedSequence` makes of (4, B) `entropy`."""
    mixing, output = _powers(0x43B0D7E5, 0x931E8875), _powers(0x8B51F9DD, 0x58F38DED)
    pool = _hashed(entropy, mixing[:5])
    for source in range(4):
        others = np.arange(4) != source
        hashed = _hashed(pool[source], mixing[4 + 3 * source : 8 + 3 * source])
        mixed = pool[others] * 0xCA01F9DD - hashed * 0x4973F715
        pool[others] = mixed ^ mixed >> 16
    words = _hashed(np.concatenate([pool, pool]), output[:9])
    return words.T.astype("<u4", order="C").view("<u8")


@functools.cache
def _powers(first: int, ratio: int) -> np.ndarray:
    return np.array([[first * ratio**power & _LOW_32] for power in range(17)], np.uint32)


def _hashed(words: np.ndarray, constants: np.ndarray) -> np.ndarray:
    product = (words ^ constants[:-1]) * constants[1:]
    return product ^ product >> 16


def _first_uniform(start_high: int, start_low: int, step_high: int, step_low: int) -> float:
    """Seed a PCG64 generator, and draw from it once."""
    step = (step_high << 64 | step_low) * 2 + 1
    seeded = (step + (start_high << 64 | start_low)) * _PCG_MULTIPLIER + step
    state = (seeded * _PCG_MULTIPLIER + step) & _LOW_128
    folded, turn = (state >> 64 ^ state) & _LOW_64, state >> 122
    return ((folded << 64 | folded) >> turn + 11 & 2**53 - 1) * 2.0**-53
