"""Small MuJoCo models that differ in the ways that real robots do."""

import functools

import mujoco
import numpy as np

import mocax


def hinge(name, axis, low, high, side=1, more=""):
    """On the right side, a hinge that lies in the mirror's plane has its range reversed."""
    x, y, z = axis
    axis, is_reversed = (x, y * side, z), side < 0
    limits = f"{-high} {-low}" if is_reversed else f"{low} {high}"
    return f'<joint name="{name}" axis="{axis[0]} {axis[1]} {axis[2]}" range="{limits}" {more}/>'


def _three(name, side, ranges, is_ball, tilt=0):
    if is_ball:
        return f'<joint name="{name}" type="ball" range="0 150"/>'
    axes = (0, 1, tilt), (1, 0, -tilt), (0, 0, 1)
    return "".join(
        hinge(f"{name}_{x}", axis, *limits, side)
        for x, axis, limits in zip("abc", axes, ranges, strict=True)
    )


def _leg(side, balls, odd):
    s, foot = "lr"[side < 0], '<geom type="box" size="0.1 0.04 0.01" pos="0.04 0 -0.04"/>'
    hip = _three(f"{s}_hip", side, [(-140, 60), (-30, 80), (-80, 80)], balls, 0.3 * odd)
    # The odd knee has its anchor at the side and behind, and counts from another zero.
    more = f'pos="-0.01 {0.05 * side} 0" ref="{20 * side}"' if odd else ""
    knee = hinge(f"{s}_knee", (0, 1, 0), 20 * odd, 155 + 20 * odd, side, more)
    ankle = hinge(f"{s}_ankle_a", (0, 1, 0), -50, 45, side)
    ankle += hinge(f"{s}_ankle_b", (1, 0, 0.4 * odd), -30, 30, side)
    return f"""<body name="{s}_thigh" pos="0 {0.1 * side} -0.08">{hip}
        <geom size="0.05" fromto="0 0 -0.05 0 0 -0.3"/>
        <body name="{s}_shin" pos="0 0 -0.35">{knee}<geom size="0.04" fromto="0 0 0 0 0 -0.28"/>
        <body name="{s}_foot" pos="0 0 -0.35">{ankle}{foot}</body></body></body>"""


def _arm(side, balls, wrists, odd):
    s = "lr"[side < 0]
    shoulder = _three(
        f"{s}_shoulder", side, [(-200, 90), (-45, 150), (-130, 130)], balls, 0.2 * odd
    )
    wrist = _three(f"{s}_wrist", side, [(-80, 80), (-70, 70), (-100, 100)], balls) * wrists
    # The left hand's frame is turned, and the right one's is not.
    turned = 'euler="20 30 40"' * (side > 0 and odd and not wrists)
    return f"""<body name="{s}_arm" pos="0 {0.19 * side} 0.28">{shoulder}
        <geom size="0.035" fromto="0 0 0 0 0 -0.22"/>
        <body name="{s}_forearm" pos="0 0 -0.25">{hinge(f"{s}_elbow", (0, 1, 0), -150, 0, side)}
        <geom size="0.03" fromto="0 0 -0.02 0 0 -0.2"/>
        <body name="{s}_hand" pos="0 0 -0.23" {turned}>{wrist}
        <geom type="sphere" size="0.03" pos="0 0 {-0.05 * wrists}"/></body></body></body>"""


def humanoid(
    waist=True, arms=True, wrists=False, balls=False, odd=False, in_chest=False, turn="0 0 0"
):
    """With `wrists` it also has a neck. `odd` tilts and offsets its axes. `turn` turns it whole."""
    legs = '<geom size="0.07" fromto="0 -0.04 0 0 0.04 0"/>' + "".join(
        _leg(side, balls, odd) for side in (1, -1)
    )
    neck = hinge("neck_a", (0, 0, 1), -80, 80) + hinge("neck_b", (0, 1, 0), -40, 60)
    upper = f"""<geom type="box" size="0.07 0.11 0.13" pos="0 0 0.17"/>
        <body name="head" pos="0 0 0.36">{neck * wrists}
        <geom type="sphere" size="0.08" pos="0 0 0.08"/></body>"""
    upper += "".join(_arm(side, balls, wrists, odd) for side in (1, -1)) * arms
    bends = [("z", (0, 0, 1), 90), ("x", (1, 0, 0), 30), ("y", (0, 1, 0), 60)] * waist
    joints = "".join(hinge(f"waist_{name}", axis, -most, most) for name, axis, most in bends)
    root, other, rise = (upper, legs, -0.1) if in_chest else (legs, upper, 0.1)
    return f"""<mujoco><default><geom type="capsule"/></default><worldbody>
        <geom type="plane" size="1 1 1"/><body name="table" pos="2 1 0.5" euler="0 0 30"/>
        <body name="base" pos="0.1 0.2 {0.83 + 0.1 * in_chest}" euler="{turn}"><freejoint/>{root}
        <body name="middle" pos="0 0 {rise}">{joints}{other}</body></body></worldbody></mujoco>"""


def quadruped():
    def leg(x, side):
        name = "hf"[x > 0] + "lr"[side < 0]
        return f"""<body name="{name}_hip" pos="{x} {0.05 * side} 0">
            {hinge(f"{name}_a", (1, 0, 0), -40, 60, side)}<geom type="sphere" size="0.03"/>
            <body name="{name}_thigh" pos="0 {0.08 * side} 0">
            {hinge(f"{name}_b", (0, 1, 0), -90, 150, side)}
            <geom size="0.02" fromto="0 0 0 0 0 -0.2"/>
            <body name="{name}_calf" pos="0 0 -0.2">{hinge(f"{name}_c", (0, 1, 0), -150, -40, side)}
            <geom size="0.02" fromto="0 0 0 0 0 -0.2"/></body></body></body>"""

    legs = "".join(leg(x, side) for x in (0.2, -0.2) for side in (1, -1))
    motors = '<motor joint="fl_a"/><motor joint="fr_a" gear="-1"/><motor joint="fr_c"/>'
    return f"""<mujoco><default><geom type="capsule"/></default><worldbody>
        <body name="base" pos="0 0 0.45"><freejoint/><geom type="box" size="0.2 0.05 0.05"/>{legs}
        </body></worldbody><actuator>{motors}<motor joint="fl_c"/></actuator></mujoco>"""


HUMANOIDS = {
    "plain": humanoid(),
    "stiff": humanoid(waist=False),
    "full": humanoid(wrists=True),
    "balls": humanoid(wrists=True, balls=True),
    "odd": humanoid(odd=True, in_chest=True),
    "facing_y": humanoid(turn="0 0 90"),
    "facing_back": humanoid(turn="0 0 180"),
    "lying": humanoid(turn="-90 0 0"),
    "legs": humanoid(waist=False, arms=False),
}
MODELS = HUMANOIDS | {"quadruped": quadruped()}
REAL_HUMANOIDS = ("unitree_g1", "booster_t1", "toddlerbot")


def from_text(text):
    return mocax.robots.Robot(mujoco.MjModel.from_xml_string(text))


@functools.cache
def robot_called(name):
    return from_text(MODELS[name])


def wandering(robot, frames=12, seed=0):
    """(F, nq) smooth motion between random poses within the limits."""
    model, rng = robot.model, np.random.default_rng(seed)
    low, high = np.clip(robot.limits, -3, 3).T
    ends = rng.uniform(low, high, (2, model.nq))
    for start in model.jnt_qposadr[model.jnt_type == int(mujoco.mjtJoint.mjJNT_BALL)]:
        ends[:, start : start + 4] = rng.normal([1, 0, 0, 0], 0.25, (2, 4))
    qpos = np.linspace(*ends, frames)
    for row in qpos:
        mujoco.mj_normalizeQuat(model, row)
    return qpos


def forward(model, qpos, qvel=0):
    data = mujoco.MjData(model)
    data.qpos, data.qvel = qpos, qvel
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
        stage(model, data)
    return data


def assert_on_hinges(robot, clip):
    """A pose is on the hinges and within the limits if `qpos` holds all of it."""
    clip = mocax.convert_arrays(clip, to_repr="quat")
    back = robot.clip(np.asarray(robot.qpos(clip)), fps=clip.fps).joint_rot
    apart = np.asarray(mocax.rotations.quat_distance(back, np.asarray(clip.joint_rot)))
    seen = clip.tracks["confidence"].values > 0 if "confidence" in clip.tracks else ...
    assert apart[seen].max() < 2e-5
