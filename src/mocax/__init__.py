"""Motion-capture augmentation inside JAX training steps."""

from mocax import rotations, samples
from mocax.augment.canonical import Origin, canonicalize, find_origin, restore_origin
from mocax.augment.length import center_crop, pad, random_crop
from mocax.augment.mirror import mirror
from mocax.augment.noise import (
    add_joint_position_noise,
    add_joint_rotation_noise,
    add_node_position_noise,
    add_root_position_noise,
)
from mocax.augment.sequences import sample_temporal, sliding_window, standardize_length
from mocax.augment.streams import handles_streams, stream_support
from mocax.augment.temporal import dropout_arrays, resample, speed_perturbation_arrays
from mocax.augment.yaw import rotate_vertical
from mocax.base.checks import debug_checks
from mocax.data.channels.entries import Sparse
from mocax.data.channels.preprocessors import FramePreprocessor, SequencePreprocessor
from mocax.data.channels.store import StaleChannelError
from mocax.data.channels.writer import ChannelWriter
from mocax.data.corpus.prepare import Corpus, load_preprocessed, preprocess_directory
from mocax.data.dataset import MotionDataset
from mocax.data.feeding.batch import Batch
from mocax.data.feeding.resident import Resident
from mocax.data.sample import Frame, Sample
from mocax.data.statistics.normalizer import Normalizer
from mocax.data.transforms import Compose, Drawn
from mocax.features.align import align
from mocax.features.describe import (
    FeatureDescriptor,
    GraphDescriptor,
    describe_features,
    describe_graph_features,
)
from mocax.features.frame_vectors import FRAME_VECTOR, from_frame_vectors, to_frame_vectors
from mocax.features.humanml3d import from_humanml3d, prepare_humanml3d, to_humanml3d
from mocax.features.packing import foot_contacts, pack_to_ctv, pack_to_flat, pack_to_tvc
from mocax.features.spec import FeatureSpec
from mocax.features.unpacking import unpack_from_ctv, unpack_from_flat, unpack_from_tvc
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
    "FRAME_VECTOR",
    "MIXAMO_15",
    "AugmentationPipeline",
    "AugmentationStep",
    "Batch",
    "ChannelWriter",
    "Choice",
    "Compose",
    "Corpus",
    "Drawn",
    "FeatureDescriptor",
    "FeatureSpec",
    "Frame",
    "FramePreprocessor",
    "GraphDescriptor",
    "LogUniform",
    "MotionArrays",
    "MotionDataset",
    "Normal",
    "Normalizer",
    "Origin",
    "Resident",
    "Sample",
    "SequencePreprocessor",
    "Skeleton",
    "Sparse",
    "StaleChannelError",
    "StepRecord",
    "Uniform",
    "add_joint_position_noise",
    "add_joint_rotation_noise",
    "add_node_position_noise",
    "add_root_position_noise",
    "align",
    "build_fk_topology",
    "canonicalize",
    "center_crop",
    "convert_arrays",
    "convert_rotations",
    "debug_checks",
    "describe_features",
    "describe_graph_features",
    "dropout_arrays",
    "find_mismatched_end_site_pairs",
    "find_origin",
    "foot_contacts",
    "forward_kinematics",
    "from_frame_vectors",
    "from_humanml3d",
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
    "load_preprocessed",
    "mirror",
    "pack_to_ctv",
    "pack_to_flat",
    "pack_to_tvc",
    "pad",
    "prepare_humanml3d",
    "preprocess_directory",
    "random_crop",
    "resample",
    "restore_origin",
    "rotate_vertical",
    "rotations",
    "sample_temporal",
    "samples",
    "save",
    "select_joints",
    "sliding_window",
    "smpl_skeleton",
    "speed_perturbation_arrays",
    "stack",
    "standardize_length",
    "stream_support",
    "to_frame_vectors",
    "to_humanml3d",
    "trim",
    "unpack_from_ctv",
    "unpack_from_flat",
    "unpack_from_tvc",
    "unstack",
]
