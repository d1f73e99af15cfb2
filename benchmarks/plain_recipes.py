"""CTR-GCN's and PYSKL's loading in plain NumPy, a sample at a time.

It is the baseline of `recipes.py`, and the tests' oracle. As in the sources, a sample is one array
of shape (M, T, V, C), an absent person is all zeros, and joints are numbered as in NTU RGB+D or
COCO. The random amounts are arguments, so that a test can pass the ones that mocax drew.
"""

import numpy as np

# For each joint, the joint at which its bone starts.
NTU_BONES = [
    1,
    20,
    20,
    2,
    20,
    4,
    5,
    6,
    20,
    8,
    9,
    10,
    0,
    12,
    13,
    14,
    0,
    16,
    17,
    18,
    20,
    22,
    7,
    24,
    11,
]
COCO_BONES = [0, 0, 0, 1, 2, 0, 0, 5, 6, 7, 8, 0, 0, 11, 12, 13, 14]
SPINE_BASE, SPINE_MID, LEFT_SHOULDER, RIGHT_SHOULDER = 0, 1, 4, 8


def ctr_gcn(x, streams, crop=None, angles=None, num_frames=64):
    """(C, T, V, M). `crop` is a start and a size. With none, this is the test form."""
    first = np.flatnonzero(x[0].any(axis=(1, 2)))[0]
    x = centred(x, x[0, first, SPINE_MID])
    margin = int((1 - 0.95) * x.shape[1] / 2)
    start, size = crop or (margin, x.shape[1] - 2 * margin)
    x = resized(x[:, start : start + size], num_frames)
    if angles is not None:
        x = x @ rotation(angles).T
    return take_streams(x, streams, NTU_BONES).transpose(3, 1, 2, 0)


def pyskl(x, streams, choose_frames, factors=None, angles=None, align_spine=True):
    """(clips, M, T, V, C). `choose_frames` gives the (clips, T) frames to take of a length."""
    x = pre_normalize_3d(x, align_spine)
    if factors is not None:
        x = (x * np.asarray(factors, x.dtype)) @ rotation(angles).T
    return take_streams(x, streams, NTU_BONES)[:, choose_frames(x.shape[1])].swapaxes(0, 1)


def pyskl_2d(x, streams, choose_frames, image_size=None):
    """The same for (x, y, score). With no `image_size`, it fits the bodies' box."""
    x = take_streams(pre_normalize_2d(x, image_size), streams, COCO_BONES, has_scores=True)
    return x[:, choose_frames(x.shape[1])].swapaxes(0, 1)


def draw_crop(length, random):
    size = min(max(int(length * random.uniform(0.5, 1)), 64), length)
    return random.randint(length - size + 1), size


def uniform_sample(length, random, num_frames=100, test_clips=None):
    """(clips, T) frames. A test seeds `random` with 255 first."""
    clips = []
    for index in range(test_clips or 1):
        random.randint(length - int(random.uniform(1, 1) * length) + 1)
        if length >= 2 * num_frames:
            edges = np.arange(num_frames + 1) * length // num_frames
            clips.append(edges[:-1] + random.randint(edges[1:] - edges[:-1]))
        elif length >= num_frames:
            skips = np.zeros(num_frames + 1, int)
            skips[random.choice(num_frames + 1, length - num_frames, replace=False)] = 1
            clips.append(np.arange(num_frames) + skips.cumsum()[:-1])
        elif test_clips is None:
            clips.append(np.arange(num_frames) + random.randint(length))
        else:
            first = index if length < test_clips else index * length // test_clips
            clips.append(np.arange(num_frames) + first)
    return np.stack(clips) % length


def pre_normalize_3d(x, align_spine=True):
    is_seen = x.any(axis=(2, 3))
    if is_seen[0].sum() < is_seen[-1].sum():
        x, is_seen = x[::-1], is_seen[::-1]
    x = x[:, is_seen[0]]
    x = centred(x, x[0, 0, SPINE_MID])
    if align_spine:
        x = x @ turn_onto(x[0, 0, SPINE_MID] - x[0, 0, SPINE_BASE], [0, 0, 1]).T
        x = x @ turn_onto(x[0, 0, RIGHT_SHOULDER] - x[0, 0, LEFT_SHOULDER], [1, 0, 0]).T
    return x


def pre_normalize_2d(x, image_size=None):
    xy, is_known = x[..., :2], x[..., 2] > 0.01
    low, high = np.zeros(2, x.dtype), np.asarray(image_size, x.dtype)
    if image_size is None:
        low, high = xy[is_known].min(axis=0), xy[is_known].max(axis=0)
    if image_size is not None or (high - low > 10).all():
        xy = (2 * xy - low - high) / (high - low)
    return np.concatenate([xy * is_known[..., None], x[..., 2:]], axis=-1)


def centred(x, origin):
    return (x - origin) * x.any(axis=-1, keepdims=True)


def resized(x, count):
    """Linear, with each frame at the middle of its cell."""
    size = x.shape[1]
    times = np.clip((np.arange(count) + 0.5) * size / count - 0.5, 0, size - 1)
    before = times.astype(int)
    weight = (times - before).astype(x.dtype)[:, None, None]
    return x[:, before] * (1 - weight) + x[:, np.minimum(before + 1, size - 1)] * weight


def rotation(angles):
    """About X, then Y, then Z."""
    (cx, cy, cz), (sx, sy, sz) = np.cos(angles), np.sin(angles)
    about_x = np.array([[1, 0, 0], [0, cx, -sx], [0, sx, cx]])
    about_y = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
    about_z = np.array([[cz, -sz, 0], [sz, cz, 0], [0, 0, 1]])
    return (about_z @ about_y @ about_x).astype(np.float32)


def turn_onto(vector, axis):
    """Rodrigues' matrix for the least turn from `vector` to the unit `axis`."""
    unit = vector / np.linalg.norm(vector)
    x, y, z = np.cross(unit, axis)
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return (np.eye(3) + skew + skew @ skew / (1 + unit @ axis)).astype(np.float32)


def take_streams(x, names, starts, has_scores=False):
    def difference(a, b):
        if has_scores:
            return np.concatenate([(a - b)[..., :2], (a + b)[..., 2:] / 2], axis=-1)
        return a - b

    def motion(values):
        out = np.zeros_like(values)
        out[:, :-1] = difference(values[:, 1:], values[:, :-1])
        return out

    values = {"joint": x}
    if any(name.startswith("bone") for name in names):
        values["bone"] = difference(x, x[:, :, starts])
    streams = [values[x] if x in values else motion(values[x.split("_")[0]]) for x in names]
    return np.concatenate(streams, axis=-1)
