"""The rules by which `AugmentationPipeline.suggest` turns a survey into steps.

A classifier gains from more variation than its data has, so labelled data gets at least a mild
amount of each step. Other data may train a generator, which would learn any distortion, so it gets
only changes that leave the motion realistic. The constants were chosen on the validation splits
of `benchmarks/evidence.py`.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.augment.body import scale_bones
from mocax.augment.keypoints import rotate_2d
from mocax.augment.mirror import mirror
from mocax.augment.noise import (
    add_joint_position_noise,
    add_joint_rotation_noise,
    add_node_position_noise,
)
from mocax.augment.occlusion import mask_joints
from mocax.augment.space import rotate_3d, rotate_vertical, scale, scale_axes, translate
from mocax.augment.timing import random_crop_resize, speed_perturbation_arrays, time_warp
from mocax.augment.traits import step_name, traits_of
from mocax.base.checks import check_count
from mocax.motion.scene import Scene, clips_of
from mocax.pipeline.execute import run_sample
from mocax.pipeline.samplers import LogUniform, Uniform
from mocax.pipeline.step import AugmentationStep, Config, checked_step
from mocax.pipeline.survey import Clips, Survey
from mocax.skeleton.lookups import has_separate_depths, is_one_hand

# A uniform draw within this many standard deviations has that standard deviation.
_EVEN = math.sqrt(3)
# In radians. If headings spread more than this, mirror images are compared as if all faced one way.
_ANY_HEADING = 0.35
# Beyond chance, a mirror image must find its class this often relative to the clip itself, and the
# clip this often at all.
_MIRROR_RATIO, _TELLING = 0.6, 0.1
# In radians.
_TILT = 0.25
# A labelled clip that is longer is no single action. The second is for an unknown frame rate.
_ACTION_SECONDS, _ACTION_FRAMES = 15, 400


class _Advice(NamedTuple):
    """A step and the reason for it, or with no `fn` the reason for leaving one out."""

    reason: str
    fn: Callable[..., Any] | None = None
    kwargs: Mapping[str, Any] = {}
    prob: float = 1.0


def suggested(dataset: Clips, num_frames: int | None, label: str | None) -> Config:
    num_frames = None if num_frames is None else check_count("num_frames", num_frames)
    survey = Survey.of(dataset, label)
    rules = (_mirror, _bones, _turn, _shape, _place, _noise, _gaps)
    advice = [*_timing(survey, num_frames), *(x for rule in rules for x in rule(survey))]
    advice = [_if_possible(x, survey) for x in advice]
    taken = [x for x in advice if x.fn]
    kind = f"{len({*survey.classes})} classes" if survey.is_labelled else "no classes to compare"
    summary = f"Measured on {len(survey.lengths)} clips, with {kind}."
    if (
        label
        and not survey.is_labelled
        and (others := [x for x in survey.candidates if x != label])
    ):
        summary += f" If one of the labels {others} is the class, name it with label=."
    if survey.is_labelled:
        summary += " Each step has a least amount, since a classifier gains from extra variation."
    notes = (summary, *(x.reason for x in advice if not x.fn))
    reasons = tuple(x.reason for x in taken)
    return Config(tuple(map(_as_step, taken)), None, None, None, reasons=reasons, notes=notes)


def _as_step(advice: _Advice) -> AugmentationStep:
    return checked_step((advice.fn, advice.prob, advice.kwargs))


def _if_possible(advice: _Advice, survey: Survey) -> _Advice:
    """The steps know best what they can take, so each is traced on an example."""
    if advice.fn is None:
        return advice
    rig = survey.example.skeleton
    if rig and rig.mechanism and traits_of(advice.fn).resizes_bones:
        return _Advice(f"No {step_name(advice.fn)}, since a robot has one size.")
    config = Config((_as_step(advice),), None, None, None)
    try:
        jax.eval_shape(functools.partial(run_sample, config), survey.example, jax.random.key(0))
    except ValueError as error:
        return _Advice(f"No {step_name(advice.fn)}, since {str(error).splitlines()[0]}.")
    return advice


def _round(value: float) -> float:
    return float(f"{value:.2g}")


def _within(amount: float, around: float = 0) -> Uniform:
    return Uniform(*(round(around + sign * _round(amount), 12) for sign in (-1, 1)))


def _ratio(log_amount: float) -> LogUniform:
    return LogUniform(*(round(math.exp(sign * log_amount), 2) for sign in (-1, 1)))


def _among(survey: Survey) -> str:
    return "within a class" if survey.is_labelled else "between clips"


def _timing(survey: Survey, num_frames: int | None) -> Iterator[_Advice]:
    spread, fps = survey.duration_spread(), survey.example.fps
    longest = _ACTION_SECONDS * fps if fps else _ACTION_FRAMES
    if not survey.is_labelled or np.median(survey.lengths) > longest:
        window = {"num_frames": num_frames, "window_position": Uniform(0, 1)} if num_frames else {}
        reason = "The clips are not single labelled actions, so they keep about their own speed."
        yield _Advice(reason, speed_perturbation_arrays, {"factor": _ratio(0.15), **window})
        return
    measured = f"Durations vary by {spread:.0%} within a class"
    if num_frames:
        crop = {"fraction": Uniform(round(1 - np.clip(spread, 0.3, 0.4), 2).item(), 1)}
        reason = (
            f"{measured}, so most of each action is stretched to one length. "
            f"Give test clips that length with mocax.resample(clip, num_frames={num_frames})."
        )
        yield _Advice(reason, random_crop_resize, crop | {"num_frames": num_frames})
    if survey.lengths.max() > 2:
        strength = _round(np.clip(2 * spread, 0.5, 0.8))
        reason = f"{measured}, and people time the parts of an action differently."
        yield _Advice(reason, time_warp, {"strength": strength})


def _is_in_image(survey: Survey) -> bool:
    rig = survey.example.skeleton
    return clips_of(survey.example).image_box is not None or bool(rig and rig.mirror_plane)


def _mirror(survey: Survey) -> Iterator[_Advice]:
    rig, clip = survey.example.skeleton, clips_of(survey.example)
    options = {"about": "body"} if clip.dims == 2 and clip.image_box is None else {}
    if not rig or not (rig.lr_pairs or is_one_hand(rig)):
        yield _Advice("No mirror, since the rig has no left and right.")
    elif not survey.is_labelled:
        yield _Advice("There is no class that a mirror could change.", mirror, options, 0.5)
    else:
        is_harmless, reason = _mirror_verdict(survey)
        yield (
            _Advice(reason, mirror, options, 0.5)
            if is_harmless
            else _Advice(f"No mirror. {reason}")
        )


def _mirror_verdict(survey: Survey) -> tuple[bool, str]:
    is_turned = not _is_in_image(survey) and (survey.heading_spread() or 0) > _ANY_HEADING
    plain, mirrored, chance, exchanged = survey.mirror_test(faces_forward=is_turned)
    if exchanged:
        return False, (
            f"The classes {exchanged} look like each other's mirror images. "
            "If they are, pair them with dataset.with_mirrored_labels."
        )
    measured = (
        f"The nearest other clip has the right class for {mirrored:.0%} of mirror images, "
        f"and for {plain:.0%} of the clips themselves"
    )
    if plain < chance + _TELLING:
        return False, f"{measured}, which is too near to chance to show that sides do not matter."
    is_harmless = mirrored - chance >= _MIRROR_RATIO * (plain - chance)
    return is_harmless, f"{measured}, so sides matter{' little' * is_harmless}."


def _bones(survey: Survey) -> Iterator[_Advice]:
    spread, clip = survey.bone_spread(), clips_of(survey.example)
    measured = f"Proportions vary by {spread:.0%} {_among(survey)}"
    if not survey.is_labelled and (spread < 0.01 or clip.dims == 2):
        yield _Advice(f"No new bones. {measured}.")
        return
    amount = np.clip(_EVEN * spread, 0.1 * survey.is_labelled, 0.2)
    # A classifier of one person's keypoints cannot tell whether a hand is a few centimetres off.
    is_lone = clip.joint_rot is None and not isinstance(survey.example, Scene)
    is_loose = (
        survey.is_labelled and is_lone and not any(x.is_spatial for x in clip.tracks.values())
    )
    options = {"amount": _round(amount)} | ({"keep_contacts": False} if is_loose else {})
    yield _Advice(f"{measured}.", scale_bones, options)


def _turn(survey: Survey) -> Iterator[_Advice]:
    if survey.example.dims == 2:
        return
    if has_separate_depths(survey.example.skeleton):
        yield _Advice("No turn, since the hands and the body line up only in the image.")
        return
    spread = survey.heading_spread()
    if spread is None:
        measured = "The rig shows no heading"
    else:
        measured = f"Headings spread by {math.degrees(min(spread, math.pi)):.0f}° {_among(survey)}"
    # The more that the cameras differ already, the further off the next one may stand.
    wanted = 2 * (spread or 0) * (1 + (spread or 0))
    amount = max(
        min(wanted, 0.6) if _is_in_image(survey) else wanted, 0.3 if survey.is_labelled else 0.1
    )
    angle = _within(amount) if amount < 3 else Uniform(-3.1416, 3.1416)
    reason = f"{measured}, so turns reach {math.degrees(min(amount, math.pi)):.0f}°."
    yield _Advice(reason, rotate_vertical, {"angle": angle, "about": "body"})


def _shape(survey: Survey) -> Iterator[_Advice]:
    clip, spread, about = clips_of(survey.example), survey.size_spread(), {"about": "body"}
    if not survey.is_labelled:
        yield _Advice("No tilt or stretch, since the motion would no longer be realistic.")
        return
    reason = "Cameras and postures lean a little, which says nothing about the class."
    if clip.dims == 2:
        yield _Advice(reason, rotate_2d, {"angle": _within(_TILT)} | about)
    else:
        level = [x for dim, x in enumerate("xyz") if survey.up is None or dim != survey.up.dim]
        level = ["z"] if has_separate_depths(clip.skeleton) else level
        yield _Advice(reason, rotate_3d, dict.fromkeys(level, _within(_TILT)) | about)
    amount = np.clip(_EVEN * spread, 0.2, 0.3)
    reason = f"Sizes vary by {spread:.0%} within a class."
    if clip.joint_rot is None:
        yield _Advice(
            reason, scale_axes, dict.fromkeys("xyz"[: clip.dims], _within(amount, 1)) | about
        )
    else:
        yield _Advice(reason, scale, {"factor": _ratio(amount / 2)} | about)


def _place(survey: Survey) -> Iterator[_Advice]:
    spreads = survey.place_spreads()
    if survey.up and not (survey.is_labelled and clips_of(survey.example).joint_rot is None):
        spreads[survey.up.dim] = 0
    moved = {
        x: spread for x, spread in zip("xyz", spreads, strict=False) if spread > 0.2 * survey.size
    }
    if len(survey.lengths) < 2:
        return
    if not moved or survey.is_centred:
        yield _Advice(f"No shift, since places hardly vary {_among(survey)}.")
        return
    reason = f"Places vary by up to {_round(max(spreads))} of the clips' units {_among(survey)}."
    yield _Advice(reason, translate, {x: _within(spread) for x, spread in moved.items()})


def _noise(survey: Survey) -> Iterator[_Advice]:
    clip, jitter = clips_of(survey.example), survey.jitter()
    measured = f"Joints jitter by {jitter:.1%} of the body's radius."
    if not survey.is_labelled:
        yield _Advice(f"No noise, which a generator would learn. {measured}")
        return
    share = np.clip(5 * jitter, 0.04, 0.12)
    fn: Callable[..., Any]
    if clip.joint_rot is not None:
        fn, sigma = add_joint_rotation_noise, share
    else:
        fn = add_joint_position_noise if clip.node_pos is None else add_node_position_noise
        # More would wipe out the shape of a hand or a face.
        most = (0.3 * survey.usual_bone(), 0.1 * survey.finger_bone())
        sigma = min(share * survey.size, *(x or np.inf for x in most))
    yield _Advice(measured, fn, {"sigma": Uniform(0, _round(sigma)), "correlation_frames": 4})


def _gaps(survey: Survey) -> Iterator[_Advice]:
    if survey.is_labelled and (rate := survey.gap_rate()) > 0.01:
        reason = f"{rate:.0%} of joints go missing for a while."
        yield _Advice(reason, mask_joints, {"rate": Uniform(0, _round(min(rate, 0.1)))})
