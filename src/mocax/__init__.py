"""Motion-capture augmentation inside JAX training steps."""

from mocax import rotations, samples
from mocax.augment.mirror import mirror
from mocax.augment.noise import (
    add_joint_position_noise,
    add_joint_rotation_noise,
    add_node_position_noise,
    add_root_position_noise,
)
from mocax.augment.streams import handles_streams, stream_support
from mocax.augment.temporal import dropout_arrays, speed_perturbation_arrays
from mocax.augment.yaw import rotate_vertical
from mocax.base.checks import debug_checks
from mocax.features.packing import pack_to_flat
from mocax.io.keypoints import from_keypoints
from mocax.io.load import load
from mocax.io.save import save
from mocax.io.smpl import from_smpl
from mocax.kinematics.forward import forward_kinematics
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.motion.inference import infer_rig
from mocax.motion.selection import select_joints
from mocax.motion.stacking import stack, trim, unstack
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.pipeline.samplers import Choice, LogUniform, Normal, Uniform
from mocax.pipeline.step import AugmentationStep, StepRecord
from mocax.rotations import convert_rotations
from mocax.skeleton.graph import (
    find_mismatched_end_site_pairs,
    get_body_partitions,
    get_edge_list,
    get_feet,
    get_lr_pairs,
    get_node_lr_pairs,
)
from mocax.skeleton.info import build_fk_topology, get_skeleton_info
from mocax.skeleton.ready import MIXAMO_15, kinect_skeleton, smpl_skeleton
from mocax.skeleton.skeleton import Skeleton

__version__ = "0.1.0"

__all__ = [
    "MIXAMO_15",
    "AugmentationPipeline",
    "AugmentationStep",
    "Choice",
    "LogUniform",
    "MotionArrays",
    "Normal",
    "Skeleton",
    "StepRecord",
    "Uniform",
    "add_joint_position_noise",
    "add_joint_rotation_noise",
    "add_node_position_noise",
    "add_root_position_noise",
    "build_fk_topology",
    "convert_arrays",
    "convert_rotations",
    "debug_checks",
    "dropout_arrays",
    "find_mismatched_end_site_pairs",
    "forward_kinematics",
    "from_keypoints",
    "from_smpl",
    "get_body_partitions",
    "get_edge_list",
    "get_feet",
    "get_lr_pairs",
    "get_node_lr_pairs",
    "get_skeleton_info",
    "handles_streams",
    "infer_rig",
    "kinect_skeleton",
    "load",
    "mirror",
    "pack_to_flat",
    "rotate_vertical",
    "rotations",
    "samples",
    "save",
    "select_joints",
    "smpl_skeleton",
    "speed_perturbation_arrays",
    "stack",
    "stream_support",
    "trim",
    "unstack",
]
