"""Rotation maths and conversion, against SciPy."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp
from support import ORDERS, REPRESENTATIONS, assert_close, matrices

from mocax import convert_rotations, rotations
from mocax.rotations.planes import angle_of, nearest_frames, running_total, sincos

pytestmark = pytest.mark.optimised


def hard_rotations():
    """(F, 6) rotations, one joint an Euler order: random, square, tiny, and at gimbal lock."""
    random = np.random.default_rng(0)
    tilts = [s * (np.pi / 2 - gap) for s in (1, -1) for gap in (0, 1e-8, 1e-6, 1e-4, 1e-2)]
    locked = [(a, tilt, c) for tilt in tilts for a, c in random.uniform(-3, 3, (3, 2))]
    axes = Rotation.random(8, random_state=1).apply([1, 0, 0])
    edges = [axes * angle for angle in (1e-12, 1e-6, 3e-4, np.pi - 1e-6, np.pi)]
    shared = [Rotation.random(40, random_state=0), Rotation.create_group("O")]
    shared.append(Rotation.from_rotvec(np.concatenate(edges)))
    return [Rotation.concatenate([*shared, Rotation.from_euler(order, locked)]) for order in ORDERS]


def encoded(joints, representation):
    encode = {
        "quat": lambda r, _: r.as_quat(scalar_first=True),
        "6d": lambda r, _: r.as_matrix()[:, :, :2].swapaxes(1, 2).reshape(-1, 6),
        "axisangle": lambda r, _: r.as_rotvec(),
        "rotmat": lambda r, _: r.as_matrix().reshape(-1, 9),
        "euler": lambda r, order: r.as_euler(order, suppress_warnings=True),
    }[representation]
    return np.stack([encode(r, order) for r, order in zip(joints, ORDERS, strict=True)], axis=1)


def random_quats(*shape, seed=0):
    quats = np.random.default_rng(seed).normal(size=(*shape, 4))
    return quats / np.linalg.norm(quats, axis=-1, keepdims=True)


def scipy(quats):
    return Rotation.from_quat(np.asarray(quats, np.float64), scalar_first=True)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        # Every conversion goes by way of quaternions.
        pytest.param(*pair, marks=() if "quat" in pair else pytest.mark.exhaustive)
        for pair in itertools.product(REPRESENTATIONS, repeat=2)
    ],
)
def test_any_two_representations_convert(source, target, tolerance):
    values = jnp.asarray(encoded(hard_rotations(), source))
    for array in (values, np.asarray(values)):
        out = convert_rotations(array, source, target, ORDERS)
        assert (type(out), out.dtype) == (type(array), array.dtype)
        assert_close(matrices(out, target, ORDERS), matrices(values, source, ORDERS), tolerance)


@pytest.mark.parametrize("target", ["quat", "axisangle", "euler"])
def test_results_are_canonical(target):
    joints = [Rotation.random(50, random_state=joint) for joint in range(6)]
    canonical = [Rotation.from_quat(r.as_quat(canonical=True)) for r in joints]
    out = convert_rotations(encoded(joints, "6d"), "6d", target, ORDERS)
    assert_close(out, encoded(canonical, target), 1e-9)


def test_at_gimbal_lock_the_last_angle_is_zero():
    quat = Rotation.from_euler("ZYX", [0.5, np.pi / 2, 0.2]).as_quat(scalar_first=True)
    assert_close(convert_rotations(quat, "quat", "euler", "zyx"), [0.3, np.pi / 2, 0], 1e-9)


@pytest.mark.parametrize("representation", REPRESENTATIONS[1:])
def test_values_are_right_and_gradients_finite_at_the_hard_places(representation):
    def round_trip(quats):
        there = convert_rotations(quats, "quat", representation, ORDERS)
        back = convert_rotations(there, representation, "quat", ORDERS)
        return jnp.sin(there).sum() + jnp.sin(back).sum(), back

    quats = np.float32(encoded(hard_rotations(), "quat"))
    gradient, back = jax.jit(jax.grad(round_trip, has_aux=True))(quats)
    chex.assert_tree_all_finite(gradient)
    assert_close(matrices(back, "quat"), matrices(quats, "quat"), 1e-5)


def test_a_networks_6d_output_is_orthonormalised():
    out = convert_rotations([[2, 0, 0, 1, 0, 3]], "6d", "rotmat")
    assert_close(out, [[1, 0, 0, 0, 0, -1, 0, 1, 0]], 1e-6)


@pytest.mark.parametrize(
    ("representation", "values"),
    [
        ("quat", [np.nan, 0, 0, 0]),
        ("6d", [1, 0, 0, 0, np.nan, 0]),
        ("rotmat", [1, 0, 0, 0, 1, 0, 0, 0, np.nan]),
        ("rotmat", [1, 0, 0, 0, 1, 0, 0, 0, -1]),
        ("axisangle", [np.nan, 0, 0]),
    ],
)
def test_what_is_no_rotation_raises_or_gives_nan_when_traced(representation, values):
    def convert(x):
        return convert_rotations(x, representation, "euler", "ZXY")

    with pytest.raises(ValueError, match="not a rotation"):
        convert(np.float32([values]))
    assert np.isnan(jax.jit(convert)(np.float32([values]))).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((2, 4)), "quat", "euler"), "euler_orders="),
        ((np.ones((2, 4)), "quat", "euler", ["XYZ"]), "1 entries for 2 joints"),
        ((np.ones((2, 4)), "quat", "euler", "XYX"), "XYX"),
        ((np.ones((2, 4)), "quat", "matrix"), "one of"),
        ((np.ones((2, 4)), "6d", "quat"), "6 channels"),
        ((np.ones((2, 3, 3)), "rotmat", "quat"), "flatten"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        convert_rotations(*arguments)


def test_slerp_matches_scipy_up_to_a_half_turn(tolerance):
    starts, times = random_quats(60), np.linspace(0, 1, 7)
    turns = scipy(random_quats(60, seed=1)).apply([1, 0, 0]) * np.linspace(0, 3.14, 60)[:, None]
    ends = -(scipy(starts) * Rotation.from_rotvec(turns)).as_quat(scalar_first=True)
    out = rotations.quat_slerp(jnp.asarray(starts)[:, None], ends[:, None], times)
    for path, start, end in zip(np.asarray(out), starts, ends, strict=True):
        assert_close(
            scipy(path).as_matrix(),
            Slerp([0, 1], scipy([start, end]))(times).as_matrix(),
            tolerance,
        )
    assert_close(np.linalg.norm(out, axis=-1), np.ones((60, 7)), tolerance / 10)


class QuaternionMathsTest(chex.TestCase):
    a, b = np.float32(random_quats(9)), np.float32(random_quats(9, seed=1))

    @chex.variants(with_jit=True, without_jit=True)
    def test_multiply_and_inverse(self):
        product = self.variant(lambda a, b: rotations.quat_multiply(a, rotations.quat_inverse(b)))
        expected = scipy(self.a) * scipy(self.b).inv()
        assert_close(scipy(product(self.a, self.b)).as_matrix(), expected.as_matrix(), 1e-5)

    @chex.variants(with_jit=True, without_jit=True)
    def test_apply_broadcasts(self):
        out = self.variant(rotations.quat_apply)(self.a, np.float32([1, 2, 3]))
        assert_close(out, scipy(self.a).apply([1, 2, 3]), 1e-5)

    @chex.variants(with_jit=True, without_jit=True)
    def test_distance(self):
        out = self.variant(rotations.quat_distance)(self.a, self.b)
        assert_close(out, (scipy(self.a).inv() * scipy(self.b)).magnitude(), 1e-5)
        identity = jnp.array([1.0, 0, 0, 0])
        chex.assert_tree_all_finite(jax.grad(rotations.quat_distance)(identity, identity))


def test_the_float32_sine_and_cosine_are_accurate_over_many_turns():
    angles = np.linspace(-3000, 3000, 200_001, dtype=np.float32)
    sine, cosine = jax.jit(sincos)(angles)
    assert_close(sine, np.sin(np.float64(angles)), 3e-7)
    assert_close(cosine, np.cos(np.float64(angles)), 3e-7)


@pytest.mark.parametrize("radius", [1e-15, 1.0, 1e15])
def test_the_float32_angle_and_its_gradient_are_accurate_all_round(radius):
    angles = np.concatenate([np.linspace(-np.pi, np.pi, 80_001), np.geomspace(1e-6, 0.1, 100)])
    x, y = (np.float32(radius * fn(angles)) for fn in (np.cos, np.sin))
    np.testing.assert_allclose(jax.jit(angle_of)(x, y), np.arctan2(np.float64(y), x), rtol=3e-7)
    by_x, by_y = jax.vmap(jax.grad(angle_of, (0, 1)))(x, y)
    assert_close(by_x * radius, -np.sin(angles), 1e-6)
    assert_close(by_y * radius, np.cos(angles), 1e-6)


@pytest.mark.parametrize("frames", [1, 32, 33, 700])
def test_flagged_frames_are_counted_and_found_as_in_numpy(frames):
    rates = np.array([0, 0.01, 0.1, 0.5, 0.99, 1])[:, None]
    flags = np.random.default_rng(0).random((len(rates), frames)) < rates
    np.testing.assert_array_equal(jax.jit(running_total)(flags), flags.cumsum(axis=1))
    np.testing.assert_array_equal(jax.jit(nearest_frames)(flags), nearest_frames(flags))
