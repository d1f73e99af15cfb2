"""Motion-capture augmentation inside JAX training steps."""

import importlib
from typing import TYPE_CHECKING

from mocax import camera, keypoints, metrics, recipes, robots, rotations, samples, steps, text
from mocax.augment.body import scale_bones
from mocax.augment.length import (
    center_crop,
    pad,
    random_crop,
    sample_temporal,
    sliding_window,
    standardize_length,
)
from mocax.augment.mirror import mirror
from mocax.augment.mixing import mixup, swap_body_parts, swap_time_span
from mocax.augment.noise import (
    add_joint_position_noise,
    add_joint_rotation_noise,
    add_node_position_noise,
    add_root_position_noise,
)
from mocax.augment.objects import displace_track
from mocax.augment.occlusion import (
    kept_patches,
    mask_between,
    mask_body_parts,
    mask_frames,
    mask_joints,
    mask_patches,
)
from mocax.augment.planting import keep_contacts, plant_feet
from mocax.augment.space import (
    canonicalize,
    restore_origin,
    rotate_3d,
    rotate_vertical,
    scale,
    scale_axes,
    shear,
    translate,
)
from mocax.augment.timing import (
    dropout_arrays,
    random_crop_resize,
    random_trim,
    resample,
    reverse_time,
    shift_time,
    smooth_time,
    speed_perturbation_arrays,
    time_warp,
)
from mocax.augment.traits import Masked, Mixed, handles_streams, stream_support
from mocax.base.checks import debug_checks
from mocax.features.align import align
from mocax.features.derive import foot_contacts
from mocax.features.frame_vectors import FRAME_VECTOR, from_frame_vectors, to_frame_vectors
from mocax.features.graph import get_adjacency
from mocax.features.humanml3d import (
    clip_from_humanml3d,
    from_humanml3d,
    prepare_humanml3d,
    to_humanml3d,
)
from mocax.features.layouts import FeatureDescriptor, GraphDescriptor
from mocax.features.pybvh_ml import (
    describe_features,
    describe_graph_features,
    pack_to_ctv,
    pack_to_flat,
    pack_to_tvc,
    unpack_from_ctv,
    unpack_from_flat,
    unpack_from_tvc,
)
from mocax.features.spec import FeatureSpec
from mocax.io.body_models import BodyModels
from mocax.io.estimators import from_pyskl
from mocax.io.keypoints import from_keypoints
from mocax.io.load import load
from mocax.io.ntu import ntu_labels
from mocax.io.save import save
from mocax.io.smpl import from_smpl
from mocax.kinematics.origin import Origin, find_origin
from mocax.kinematics.positions import forward_kinematics
from mocax.kinematics.selection import select_joints
from mocax.metrics.measures import bone_length_drift, floor_penetration, foot_sliding, jerk
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import map_batch, stack, trim, unstack
from mocax.motion.convert import convert_arrays
from mocax.motion.scene import Scene
from mocax.pictures.plot import plot
from mocax.pipeline.control import one_of, some_of, views, visibility, was_mirrored
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.pipeline.samplers import Choice, LogUniform, Normal, Uniform
from mocax.pipeline.step import AugmentationStep, StepRecord
from mocax.retargeting.fit import fit_rotations
from mocax.retargeting.retargeter import Retargeter, retarget
from mocax.rigging.infer import infer_rig
from mocax.rigging.info import (
    build_fk_topology,
    find_mismatched_end_site_pairs,
    get_body_partitions,
    get_edge_list,
    get_feet,
    get_limbs,
    get_lr_pairs,
    get_node_lr_pairs,
    get_skeleton_info,
)
from mocax.rotations import convert_rotations
from mocax.skeleton.limbs import Limb
from mocax.skeleton.ready import MIXAMO_15, kinect_skeleton, ready_skeleton, smpl_skeleton
from mocax.skeleton.skeleton import Skeleton

if TYPE_CHECKING:
    from mocax.data.public import (
        Batch,
        ChannelWriter,
        Compose,
        Corpus,
        Drawn,
        Frame,
        FramePreprocessor,
        MotionDataset,
        Normalizer,
        Resident,
        Sample,
        SequencePreprocessor,
        Sparse,
        StaleChannelError,
        load_preprocessed,
        preprocess_directory,
    )
else:

    def __getattr__(name: str) -> object:
        # The data layer is nearly half of the time that importing takes.
        if name not in __all__:
            raise AttributeError(f"module 'mocax' has no attribute {name!r}")
        return getattr(importlib.import_module("mocax.data.public"), name)


def __dir__() -> list[str]:
    return __all__


__version__ = "0.3.0"

__all__ = [
    "FRAME_VECTOR",
    "MIXAMO_15",
    "AugmentationPipeline",
    "AugmentationStep",
    "Batch",
    "BodyModels",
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
    "Limb",
    "LogUniform",
    "Masked",
    "Mixed",
    "MotionArrays",
    "MotionDataset",
    "Normal",
    "Normalizer",
    "Origin",
    "Resident",
    "Retargeter",
    "Sample",
    "Scene",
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
    "bone_length_drift",
    "build_fk_topology",
    "camera",
    "canonicalize",
    "center_crop",
    "clip_from_humanml3d",
    "convert_arrays",
    "convert_rotations",
    "debug_checks",
    "describe_features",
    "describe_graph_features",
    "displace_track",
    "dropout_arrays",
    "find_mismatched_end_site_pairs",
    "find_origin",
    "fit_rotations",
    "floor_penetration",
    "foot_contacts",
    "foot_sliding",
    "forward_kinematics",
    "from_frame_vectors",
    "from_humanml3d",
    "from_keypoints",
    "from_pyskl",
    "from_smpl",
    "get_adjacency",
    "get_body_partitions",
    "get_edge_list",
    "get_feet",
    "get_limbs",
    "get_lr_pairs",
    "get_node_lr_pairs",
    "get_skeleton_info",
    "handles_streams",
    "infer_rig",
    "jerk",
    "keep_contacts",
    "kept_patches",
    "keypoints",
    "kinect_skeleton",
    "load",
    "load_preprocessed",
    "map_batch",
    "mask_between",
    "mask_body_parts",
    "mask_frames",
    "mask_joints",
    "mask_patches",
    "metrics",
    "mirror",
    "mixup",
    "ntu_labels",
    "one_of",
    "pack_to_ctv",
    "pack_to_flat",
    "pack_to_tvc",
    "pad",
    "plant_feet",
    "plot",
    "prepare_humanml3d",
    "preprocess_directory",
    "random_crop",
    "random_crop_resize",
    "random_trim",
    "ready_skeleton",
    "recipes",
    "resample",
    "restore_origin",
    "retarget",
    "reverse_time",
    "robots",
    "rotate_3d",
    "rotate_vertical",
    "rotations",
    "sample_temporal",
    "samples",
    "save",
    "scale",
    "scale_axes",
    "scale_bones",
    "select_joints",
    "shear",
    "shift_time",
    "sliding_window",
    "smooth_time",
    "smpl_skeleton",
    "some_of",
    "speed_perturbation_arrays",
    "stack",
    "standardize_length",
    "steps",
    "stream_support",
    "swap_body_parts",
    "swap_time_span",
    "text",
    "time_warp",
    "to_frame_vectors",
    "to_humanml3d",
    "translate",
    "trim",
    "unpack_from_ctv",
    "unpack_from_flat",
    "unpack_from_tvc",
    "unstack",
    "views",
    "visibility",
    "was_mirrored",
]
