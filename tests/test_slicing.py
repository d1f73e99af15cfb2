"""`clip[a:b:c]` gives those real frames, with everything that describes them."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_all_nan, assert_close, assert_same_leaves, padded

import mocax

WALK = mocax.samples.walk(20, include_positions=True, position_centering="first")
# The signal holds the time of each of its rows, in frames.
CLIP = (
    WALK.with_track("phase", np.arange(20), "label")
    .with_track("sound", np.arange(40, dtype=np.float32) / 2, "signal", rate=60)
    .with_track("speed", np.ones((20, 21, 3), np.float32), "joint_velocity")
)
SLICES = [np.s_[:], np.s_[3:11], np.s_[-5:], np.s_[4:-4], np.s_[1:99:3], np.s_[::-1], np.s_[9:2:-2]]


@pytest.mark.parametrize("frames", SLICES, ids=str)
def test_a_slice_counts_the_real_frames(frames):
    out, step = mocax.pad(CLIP, num_frames=32)[frames], frames.step or 1
    wanted = np.arange(20)[frames]
    assert (out.frame_count, out.length, out.fps) == (len(wanted), len(wanted), 30 / abs(step))
    assert out.source_frame.tolist() == out.track("phase").tolist() == wanted.tolist()
    assert isinstance(out.joint_rot, np.ndarray)
    assert_close(out.joint_rot, CLIP.joint_rot[frames], 0)
    ground = out.root_pos[0] * np.float32([1, 0, 1])
    assert_close(out.joint_pos, mocax.forward_kinematics(out) - ground, 1e-5)
    assert (out.track("speed") == np.sign(step)).all()
    times = wanted[0] + np.sign(step) * np.arange(2 * abs(step) * len(wanted)) / 2
    assert_close(out.track("sound"), np.clip(times, 0, 19.5), 1e-5)


@pytest.mark.parametrize("frames", [*SLICES, np.s_[-9:15]], ids=str)
def test_a_traced_length_gives_the_same_frames(frames):
    clips = [CLIP, CLIP[:12]]
    batch = jax.jit(jax.vmap(lambda clip: clip[frames]))(mocax.stack(clips, num_frames=32))
    for out, clip in zip(mocax.unstack(batch), clips, strict=True):
        assert_same_leaves(out, clip[frames], 1e-5)


def test_a_scene_is_sliced_as_one():
    present = np.arange(20)[None] >= np.array([[0], [8]])
    scene = mocax.Scene(mocax.stack([WALK, WALK]), present)
    for out in (scene[4:16:2], jax.jit(lambda x: x[4:16:2])(scene)):
        assert (out.fps, out.source_frame.tolist()) == (15, [4, 6, 8, 10, 12, 14])
        assert (out.present == present[:, 4:16:2]).all()
        assert_close(out.people.joint_pos[0], WALK[4:16:2].joint_pos, 1e-6)
        assert not out.people.joint_pos[1, :2].any()


def test_an_empty_slice_raises_or_is_nan():
    with pytest.raises(ValueError, match="none of the clip's 20 frames"):
        padded(WALK, 32)[25:]
    assert_all_nan(jax.jit(lambda clip: clip[25:])(padded(WALK, 32)))


@pytest.mark.parametrize("index", [3, [1, 2], np.s_[:, 0], "root_pos"], ids=str)
def test_only_a_slice_is_an_index(index):
    with pytest.raises(TypeError, match="one slice of its frames"):
        WALK[index]


def test_what_cannot_be_sliced_says_why():
    with pytest.raises(TypeError, match="unstack"):
        mocax.stack([WALK, WALK])[:1]
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(lambda start: WALK[start:])(2)
    with pytest.raises(ValueError, match="needs a skeleton"):
        WALK.replace(skeleton=None)[2:]


@pytest.mark.parametrize("motion", [WALK, mocax.Scene(mocax.stack([WALK]))], ids=["clip", "scene"])
def test_a_clip_is_no_sequence(motion):
    assert not isinstance(motion, Iterable)
    assert np.shape(motion) == ()
    assert np.array([motion, motion]).shape == (2,)
    for convert in (list, len, jnp.asarray):
        with pytest.raises(TypeError):
            convert(motion)
