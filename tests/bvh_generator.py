"""Random BVH files in many dialects, with their joints' positions by an independent route."""

import numpy as np
from scipy.spatial.transform import Rotation

NAMES = ["Spine", "Left Arm", "Right Arm", "背骨", "l_leg", "r_leg", "a:b", "End", "0", "MOTION"]


def random_file(random):
    """The text of a valid file, and the (F, 3) world positions of each joint by name."""
    frames, count = random.integers(1, 6), random.integers(1, 12)
    parents = [-1, *(random.integers(joint) for joint in range(1, count))]
    words, columns, positions = ["HIERARCHY", "\n"], [], {}
    case = random.choice([str, str.upper, str.lower])

    def write(joint, origin, turn):
        name, offset = f"{random.choice(NAMES)} {joint}", random.uniform(1, 9, 3).round(3)
        channels = _channels(random)
        values = {channel: _track(random, frames) for channel in channels}
        columns.extend(values.values())
        origin, turn = _placed(origin, turn, offset, values, frames)
        positions[name] = origin
        words.extend([case("JOINT" if joint else "ROOT"), name, random.choice(["", "\n"]), "{"])
        words.extend(["\n", case("OFFSET"), *map(str, offset), random.choice(["", "\n"])])
        words.extend([case("CHANNELS"), str(len(channels)), *map(case, channels), "\n"])
        for child in (child for child, parent in enumerate(parents) if parent == joint):
            write(child, origin, turn)
        words.extend([case("End Site { OFFSET 0 1 0 }\n")] * random.integers(3) + ["}", "\n"])

    while not columns:
        del words[2:]
        positions.clear()
        write(0, np.zeros((frames, 3)), Rotation.identity(frames))
    rows = [" ".join(map(str, row)) for row in np.transpose(columns)]
    lines = [" ".join(words), "MOTION", f"Frames: {frames}", "Frame Time: .04", *rows]
    return "\n".join(lines).replace("\n", random.choice(["\n", "\r\n", "\r", "\n\n"])), positions


def _channels(random):
    channels = [axis + kind for axis in "XYZ" for kind in ("position", "rotation")]
    return random.permutation(channels)[: random.integers(7)].tolist()


def _track(random, frames):
    """Moving or constant, and never so near zero that it would count as added to an offset."""
    values = random.uniform(2, 170, frames if random.random() < 0.6 else 1) * random.choice([-1, 1])
    return np.broadcast_to(values.round(4), frames)


def _placed(origin, turn, offset, values, frames):
    own = [
        values.get(f"{axis}position", np.full(frames, x))
        for axis, x in zip("XYZ", offset, strict=True)
    ]
    origin = origin + turn.apply(np.transpose(own))
    for channel, degrees in values.items():
        if channel.endswith("rotation"):
            turn = turn * Rotation.from_euler(channel[0], degrees[:, None].copy(), degrees=True)
    return origin, turn
