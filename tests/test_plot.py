import numpy as np
import PIL.Image
import pytest
from image_clips import pose
from scipy.spatial.transform import Rotation
from support import KEY, assert_close, tipped
from typer.testing import CliRunner

import mocax
from mocax.cli import app
from mocax.pictures.drawing import COLOURS, make_drawing
from mocax.pictures.plot import make_drawings


@pytest.mark.parametrize("options", [{}, {"representation": None, "include_positions": True}])
def test_a_drawing_stands_on_the_floor_with_a_colour_a_side(options):
    clip = mocax.samples.wave(40, **options)
    drawing, names = make_drawing(clip), clip.skeleton.joint_names
    assert_close(
        drawing.points[:, :21, 1], mocax.forward_kinematics(mocax.samples.wave(40))[..., 1], 1e-5
    )
    for (joint, _), colour in zip(drawing.edges[:20], drawing.colours, strict=False):
        assert (
            colour
            == COLOURS[next((x for x in ("left", "right") if x in names[joint].lower()), "midline")]
        )


def test_any_up_axis_is_drawn_upright_and_what_is_hidden_is_not_drawn():
    clip = mocax.samples.walk(10)
    turned = tipped(clip, Rotation.from_euler("x", 90, degrees=True))
    turned = turned.replace(skeleton=clip.skeleton.replace(world_up="+z"))
    assert_close(make_drawing(turned).points[..., 1], make_drawing(clip).points[..., 1], 1e-5)
    masked = mocax.mask_body_parts(clip, key=KEY, fill="keep")
    assert_close(np.isfinite(make_drawing(*masked).points[:, :21, 0]), masked.visible, 0)


def test_a_scene_shows_its_point_tracks_and_everyone_who_is_there():
    clip, confidence = mocax.samples.walk(10), np.ones((10, 21))
    hand = clip.skeleton.joint_index("LeftHand")
    confidence[:, hand - 1] = 0
    clip = clip.with_track("ball", mocax.forward_kinematics(clip)[:, hand], "point")
    other = clip.replace(root_pos=clip.root_pos + np.float32([2, 0, 0]))
    people = mocax.stack([clip, other.with_track("confidence", confidence), clip])
    scene = mocax.Scene(people, [True, True, False])
    drawing = make_drawing(scene)
    first, second, absent = np.split(drawing.points, 3, axis=1)
    assert_close(np.linalg.norm(second[:, 0] - first[:, 0], axis=-1), np.full(10, 2), 1e-5)
    assert np.flatnonzero(np.isnan(second[0, :21, 0])).tolist() == [hand - 1, hand]
    assert np.isnan(absent).all()
    assert_close(drawing.tracks["ball"][:, 0], first[:, hand], 1e-5)
    assert mocax.plot(scene).legends[0].get_texts()[-1].get_text() == "ball"


def test_a_pair_is_saved_still_or_animated_and_replaces_nothing(tmp_path):
    pair = mocax.samples.walk(7), mocax.samples.wave(4)
    figure = mocax.plot(*pair, path=tmp_path / "pair.png")
    assert [axes.get_title() for axes in figure.axes] == ["before", "after"]
    assert figure._repr_png_().startswith(b"\x89PNG")
    mocax.plot(*pair, path=tmp_path / "pair.gif")
    with PIL.Image.open(tmp_path / "pair.gif") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (5, 50)
    with pytest.raises(FileExistsError):
        mocax.plot(*pair, path=tmp_path / "pair.png")
    with pytest.raises(ValueError, match=r"must end in \.gif"):
        mocax.plot(*pair, animate=True, path=tmp_path / "other.png")


def test_preview(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mocax.save(mocax.samples.walk(6), "$a$.bvh")
    for options, name in [
        ([], "$a$-preview.png"),
        ([], "$a$-preview-2.png"),
        (["--output", "a.gif"], "a.gif"),
    ]:
        assert (
            CliRunner().invoke(app, ["preview", "$a$.bvh", "--draws", "2", *options]).output
            == f"Saved {name}\n"
        )
        assert (tmp_path / name).stat().st_size > 5000
    missing = CliRunner().invoke(app, ["preview", "absent.bvh"])
    assert (missing.exit_code, missing.output.count("\n")) == (1, 1)


def test_a_2d_clip_keeps_its_coordinates_beside_a_clip_of_any_size():
    pixels = pose()
    normal = mocax.keypoints.normalize_to_image(pixels)
    for clips in [(mocax.samples.walk(24), pixels), (pixels, normal)]:
        points = make_drawings(clips)[1].points
        is_known = clips[1].track("confidence") > 0
        assert np.allclose(points[is_known], clips[1].joint_pos[is_known])
