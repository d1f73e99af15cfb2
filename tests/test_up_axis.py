"""The up axis may be left open, but is not wrong."""

import numpy as np
import pybvh
import pytest
import up_axis
from scipy.spatial.transform import Rotation
from support import tipped, uninferred
from typer.testing import CliRunner

import mocax
from mocax.cli import app


def turn(axes, *degrees):
    return Rotation.from_euler(axes, degrees, degrees=True)


def found(clip):
    return mocax.infer_rig(uninferred(clip)).skeleton.world_up


def as_keypoints(clip):
    rig = mocax.Skeleton.from_parents(clip.skeleton.joint_names, clip.skeleton.parents)
    return mocax.from_keypoints(mocax.forward_kinematics(clip), rig)


def verdicts(takes):
    """How the benchmark's cases come out, except those placed like a take with another up axis."""
    random = np.random.default_rng(0)
    cases = ((take, x) for take in takes for x in up_axis.cases_of(take, take.clip, random))
    return [
        (case.row, up_axis.verdict(take.judge(case.clip), case.up))
        for take, case in cases
        if not case.row.startswith("ambiguous")
    ]


def test_no_posture_floor_or_axis_gives_a_wrong_answer():
    clips = [mocax.samples.walk(40), as_keypoints(mocax.samples.wave(40))]
    results = verdicts([up_axis.Take("generated", clip) for clip in clips])
    assert [row for row, verdict in results if verdict == "wrong"] == []
    decided = {row for row, verdict in results if verdict == "right"}
    for row in ("upright, floor at zero", "upright, floor off zero", "lying, floor at zero"):
        assert f"{row}, +Y or +Z up" in decided


def test_nor_do_real_files(mocap):
    names = ["bvh/video2bvh_cxk.bvh", "bvh/dog_mann.bvh", "bvh/cmu_3dsmax_131_03.bvh"]
    clips = [mocax.load(mocap / name) for name in names]
    takes = [up_axis.take_of("files", clip, clip.skeleton.world_up) for clip in clips]
    assert {verdict for _, verdict in verdicts(takes)} == {"right", "open"}


@pytest.mark.parametrize("roll", [0, 90, 180])
@pytest.mark.parametrize("height", [-1.5, 0.1, 0.55, 4])
def test_someone_who_lies_along_y_off_the_floor_is_not_taken_to_stand(roll, height):
    lying = tipped(mocax.samples.wave(30), turn("y", roll), (0, -0.9, height))
    assert found(lying) is None
    if height < 1:
        assert as_keypoints(lying).skeleton.world_up is None


@pytest.mark.parametrize("heading", [0, 70, 180])
@pytest.mark.parametrize("frames", [0, slice(None)], ids=["centred", "pinned"])
def test_someone_who_stands_with_the_hips_at_the_origin_can_be_retargeted(
    heading, frames, tmp_path
):
    wave = tipped(mocax.samples.wave(30), turn("y", heading))
    mocax.save(up_axis.shifted(wave, -wave.root_pos[frames]), tmp_path / "a.bvh")
    clip = mocax.load(tmp_path / "a.bvh")
    assert clip.skeleton.world_up == "+y"
    assert mocax.retarget(clip, mocax.ready_skeleton("smpl22")).skeleton.num_joints == 22


def test_a_centred_body_stands_along_the_axis_of_its_rest_pose_or_else_y():
    wave = mocax.samples.wave(30)
    wave = up_axis.shifted(wave, -wave.root_pos[0])
    assert found(up_axis.with_up(wave, "+z", turn_rig=True)) == "+z"
    assert as_keypoints(wave).skeleton.world_up == "+y"
    # On a rig that rests along +Y, this is also someone who lies on a floor with Y up.
    assert found(up_axis.with_up(wave, "+z", turn_rig=False)) is None


@pytest.mark.parametrize("posture", up_axis.ROLLS)
def test_someone_who_lies_with_the_hips_at_the_origin_is_not_taken_to_stand(posture):
    # The legs move, and the hips stay where the floor holds them.
    lying = up_axis.with_up(up_axis.laid(mocax.samples.walk(40), posture), "+z", turn_rig=False)
    lying = up_axis.shifted(lying, -lying.root_pos[0])
    assert up_axis.top_of(lying)[1] > 0.9
    assert as_keypoints(lying).skeleton.world_up is None
    if posture != "on a bench":
        assert found(lying) is None


@pytest.mark.parametrize(
    "name", ["bandai_2_wave_right_hand_normal_001", "mocopi_jump", "zeroeggs_067_speech"]
)
def test_real_takes_that_stand_at_the_origin(name, mocap):
    clip = mocax.load(mocap / "bvh" / f"{name}.bvh")
    for frames in (0, slice(None)):
        assert found(up_axis.shifted(clip, -clip.root_pos[frames])) == "+y"


@pytest.fixture(params=["bvh", "npz"])
def mixed(request, tmp_path):
    """A folder of a Y-up take, and one that walks with Z up."""
    walk = mocax.retarget(mocax.samples.walk(), mocax.ready_skeleton("smpl22"))
    z_up = tipped(walk, turn("x", 90)).replace(skeleton=walk.skeleton.replace(world_up="+z"))
    (folder := tmp_path / "in").mkdir()
    for name, clip in {"y": walk, "z": z_up}.items():
        mocax.save(clip, folder / f"{name}.{request.param}")
    return folder


@pytest.mark.parametrize("options", [{}, {"target_world_up": "+y"}, {"target_skeleton": "smpl22"}])
def test_one_up_axis_for_a_mixed_folder_lays_no_file_down(mixed, options):
    with pytest.raises(ValueError, match=r"1 file:\n.*z\.\w+: its motion shows that \+z is up"):
        mocax.MotionDataset(mixed, up_axis="+y", **options)
    # For a single file, or from a function, the axis is taken as it is given.
    for told in ({"up_axis": "+y", "file_pattern": "z*"}, {"up_axis": lambda name: "+y"}):
        clip = mocax.MotionDataset(mixed, **told, **options)["z"]["motion"]
        assert clip.skeleton.world_up == "+y"
        assert np.ptp(clip.root_pos[:, 1]) > 1


@pytest.mark.parametrize(
    "command",
    [
        "inspect {}",
        "convert {} out --to glb",
        "convert {} out --to smpl22",
        "prepare {} out.npz",
    ],
)
def test_nor_does_it_in_a_command(mixed, command, monkeypatch):
    def run(source):
        arguments = [*command.format(source).split(), "--up-axis", "+y"]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    monkeypatch.chdir(mixed.parent)
    result = run("in")
    assert result.exit_code == 1
    assert result.output.count("shows that +z is up, but --up-axis gives +y") == 1
    next(mixed.glob("y.*")).unlink()
    assert run("in").exit_code == 0


def test_augment_does_not_turn_a_file_about_another_axis_than_it_shows(mixed):
    result = CliRunner().invoke(app, ["augment", str(mixed), f"{mixed}2", "--up-axis", "-y"])
    assert result.output.count("its motion shows that") == 2


def test_pybvhs_guess_does_not_decide_it(tmp_path):
    mocax.save(tipped(mocax.samples.wave(30), turn("y", 180), (0, -0.9, 0.55)), tmp_path / "a.bvh")
    bvh = pybvh.read_bvh_file(tmp_path / "a.bvh")
    assert (bvh.world_up, mocax.MotionArrays.from_bvh(bvh).skeleton.world_up) == ("+y", None)


def test_a_bed_is_not_ruled_out_by_soles_at_zero():
    assert found(tipped(mocax.samples.wave(30), turn("x", 90), (0, 0.55, 0))) is None


def test_a_handstand_does_not_turn_the_world_over():
    assert found(tipped(mocax.samples.wave(30), turn("x", 180), (0, 1.75, 0))) in ("+y", None)


@pytest.mark.parametrize(("up", "tilt"), [("+y", 0), ("+z", 90), ("-y", 180)])
def test_walking_tells_on_any_floor(up, tilt):
    assert found(tipped(mocax.samples.walk(), turn("x", tilt), (3, 3, 3))) == up


@pytest.mark.parametrize("tilt", [0, 30])
def test_someone_who_stands_still_before_a_depth_camera(tilt):
    seen = tipped(mocax.samples.wave(30), turn("yx", 180, -tilt), (0.3, -1.2, 3))
    assert as_keypoints(seen).skeleton.world_up == "+y"


def test_an_upper_body_and_a_rest_pose_go_by_the_rig():
    wave = tipped(mocax.samples.wave(30), turn("y", 0), (0, -0.9, 0))
    assert found(mocax.select_joints(wave, wave.skeleton.joint_names[:13])) == "+y"
    assert found(wave.replace(joint_rot=np.tile(np.float32([1, 0, 0, 0]), (30, 21, 1)))) == "+y"


def amass_up(orientation, place):
    poses = np.zeros((8, 156))
    poses[:, :3] = orientation.as_rotvec()
    return mocax.from_smpl({"poses": poses, "trans": np.tile(place, (8, 1))}).skeleton.world_up


@pytest.mark.parametrize("along", [-2, 0, 1.2])
@pytest.mark.parametrize("height", [0.12, 0.55, 0.85])
def test_a_prone_smpl_body_is_not_read_as_y_up(along, height):
    assert amass_up(turn("y", 180), (0, along, height)) in ("+z", None)


def test_smpl_bodies_that_show_their_floor():
    assert amass_up(turn("yz", 0, 90), (0, 0, 0.1)) == "+z"
    assert amass_up(turn("x", 90), (0, 0, 1.4)) == "+z"
    assert amass_up(turn("x", 0), (0, 1.25, -0.2)) == "+y"
    # Y up under AMASS's keys, lying along X.
    assert amass_up(turn("xy", -90, 90), (0, 0.37, 2)) == "+y"


def test_an_aist_dancer_may_be_upside_down():
    poses = np.zeros((8, 72))
    poses[:, 2] = np.pi
    take = {"smpl_poses": poses, "smpl_trans": np.tile([0, 1.7, 0], (8, 1))}
    assert mocax.from_smpl(take).skeleton.world_up == "+y"


def test_real_smpl_x_and_depth_camera_takes_are_decided(mocap):
    (path,) = mocap.glob("smplx/*.npz")
    assert mocax.from_smpl(path).skeleton.world_up == "+y"
    for name in up_axis.KINECT_SETS:
        with np.load(mocap / "recognition" / f"{name}.npz") as data:
            takes = np.split(data["points"] / 1000, np.cumsum(data["lengths"])[:-1])[::40]
        ups = {mocax.from_keypoints(x, up_axis.kinect_v1()).skeleton.world_up for x in takes}
        assert ups == {"+y"}


@pytest.mark.parametrize("options", [{}, {"target_skeleton": "smpl22"}])
def test_a_take_with_no_floor_is_not_laid_down_without_a_word(tmp_path, options):
    wave = mocax.samples.wave(30)
    centred = up_axis.with_up(up_axis.shifted(wave, -wave.root_pos), "+z", turn_rig=False)
    mocax.save(wave, tmp_path / "y.bvh")
    mocax.save(centred, tmp_path / "z.bvh")
    with pytest.warns(UserWarning, match=r"z\.bvh shows no floor.* lies along \+z"):
        mocax.MotionDataset(tmp_path, **options)
    told = {"up_axis": lambda name: f"+{name}", "target_world_up": "+y"}
    points = mocax.forward_kinematics(
        mocax.MotionDataset(tmp_path, **told, **options)["z"]["motion"]
    )
    assert np.ptp(points[..., 1]) > 1.3


def test_someone_who_stands_on_the_spot_above_the_origin():
    points = np.asarray(mocax.forward_kinematics(wave := mocax.samples.wave(30)))
    rig = wave.skeleton.replace(offsets=None, world_up=None)
    for depth in np.linspace(-0.1, 0.2, 7):
        moved = points - points[0, 0] * (1, 0, 1) + (0, 0, depth)
        assert mocax.from_keypoints(moved, rig).skeleton.world_up == "+y"
