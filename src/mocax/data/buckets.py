"""The few lengths that clips are padded to, since each length costs a compilation."""

_SMALLEST = 128


def bucket_size(frames: int) -> int:
    capacity = _SMALLEST
    while capacity < frames:
        capacity *= 4
    return capacity
