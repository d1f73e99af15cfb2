"""Retargeting as a step. A pipeline that is given a `Retargeter` runs this."""

import jax

from mocax.augment.step import augmentation
from mocax.augment.traits import only_3d
from mocax.motion.working import WorkingClip
from mocax.retargeting.retargeter import Retargeter


# It does not count as perturbing: `plant_feet` needs its reference on the new rig too.
@only_3d
@augmentation(is_compiled=False)
def retarget(clip: WorkingClip, *, retargeter: Retargeter, key: jax.Array) -> WorkingClip:
    """Put the clip on the retargeter's target, with the bones of an actor that `key` draws."""
    return retargeter._on_working_clip(clip, key)
