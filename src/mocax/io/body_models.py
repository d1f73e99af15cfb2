"""`BodyModels`: each actor's bones, from the user's own SMPL, SMPL-H or SMPL-X model files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mocax.base.arrays import as_float_array
from mocax.io.errors import errors_in
from mocax.io.npz import Npz
from mocax.io.scene_graph import LARGEST

FAMILIES = {24: "SMPL", 52: "SMPL-H", 55: "SMPL-X"}
GENDERS = ("female", "male", "neutral")

_KEYS = ("v_template", "shapedirs", "J_regressor")

ModelSource = str | os.PathLike[str] | Mapping[str, Any]


class _Shapes(NamedTuple):
    """The (J, 3) rest joints of the mean body, and how (J, 3, B) each beta moves them."""

    mean: np.ndarray
    directions: np.ndarray


class BodyModels:
    """Your licensed body models, which give each actor's bones from their `betas` and `gender`.

    Only what places the joints is kept, which is small, so build this once and pass it as
    `body_models=` to `load`, `MotionDataset` or `from_smpl`.

    Betas mean something only in their own model. So a file is refused if there is no model of its
    gender and family, or if that has fewer betas than the file uses.

    Args:
        female: The path of a model's `.npz` file, or a dict with its `v_template`, `shapedirs` and
            `J_regressor`. No pickle is opened, so load a `.pkl` model yourself. For files of
            several families, give a list with a model of each.
        male: Likewise.
        neutral: Likewise.

    Raises:
        ValueError: If a source is not an SMPL, SMPL-H or SMPL-X model.

    Example:
        >>> model = {  # Yours is a path, such as "smplh/female/model.npz".
        ...     "v_template": np.random.default_rng(0).normal(size=(52, 3)),
        ...     "shapedirs": np.zeros((52, 3, 16)),
        ...     "J_regressor": np.eye(52),
        ... }
        >>> mocax.BodyModels(female=model).rest_joints(np.ones(16), "female").shape
        (52, 3)
    """

    def __init__(
        self,
        *,
        female: ModelSource | Sequence[ModelSource] = (),
        male: ModelSource | Sequence[ModelSource] = (),
        neutral: ModelSource | Sequence[ModelSource] = (),
    ) -> None:
        self._models: dict[tuple[str, int], _Shapes] = {}
        for gender, given in zip(GENDERS, (female, male, neutral), strict=True):
            for shapes in map(_read, given if isinstance(given, list | tuple) else [given]):
                if self._models.setdefault(key := (gender, len(shapes.mean)), shapes) is not shapes:
                    raise ValueError(f"BodyModels got the {_described(*key)} model twice")
        if not self._models:
            raise ValueError("BodyModels needs a model as female=, male= or neutral=")

    def rest_joints(
        self, betas: Any = None, gender: Any = None, num_joints: int | None = None
    ) -> np.ndarray:
        """Work out where an actor's joints are in the rest pose.

        Args:
            betas: (B,) shape parameters, or (F, B), whose mean is used. None is the mean body.
            gender: "female", "male" or "neutral", as text or bytes. None is the only gender that
                was given, or else "neutral".
            num_joints: The family: 24 for SMPL, 52 for SMPL-H or 55 for SMPL-X. None is the only
                one that was given for this gender.

        Returns:
            (J, 3) positions in metres.

        Raises:
            ValueError: If no such model was given, or if it has fewer betas than the actor uses.
        """
        mean, directions = self._model(gender, num_joints)
        weights, count = mean_betas(betas), directions.shape[-1]
        if weights[count:].any():
            raise ValueError(
                f"the actor has {len(weights)} betas, and the {FAMILIES[len(mean)]} model only "
                f"{count}; use the model that the motion was fitted with"
            )
        return mean + directions[..., : len(weights)] @ weights[:count]

    def __repr__(self) -> str:
        return f"BodyModels({', '.join(_described(*key) for key in self._models)})"

    def _model(self, gender: Any, num_joints: int | None) -> _Shapes:
        genders = {known for known, _ in self._models}
        if gender is None:
            gender = genders.pop() if len(genders) == 1 else "neutral"
        gender = gender_name(gender)
        families = [joints for known, joints in self._models if known == gender]
        if num_joints is None and len(families) > 1:
            raise ValueError(f"the family is not stated, so give just one {gender} model: {self}")
        key = gender, num_joints or next(iter(families), 0)
        if key not in self._models:
            raise ValueError(f"this actor needs the {_described(*key)} model, which {self} lacks")
        return self._models[key]


def gender_name(value: Any) -> str:
    """One of `GENDERS`, from text, bytes or an array of either."""
    text = np.asarray(value).item() if np.size(value) == 1 else value
    text = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
    # Scripts that copy AMASS's bytes with `str` write "b'male'", and others just the first letter.
    word = text.removeprefix("b'").strip("' ").lower()
    for gender in GENDERS:
        if word in (gender, gender[0]):
            return gender
    raise ValueError(f"gender must be one of {list(GENDERS)}, got {text[:40]!r}")


def mean_betas(betas: Any) -> np.ndarray:
    """(B,) shape parameters. Pose estimators give a row for each frame."""
    rows = np.zeros(0) if betas is None else finite_array(betas, "betas")
    if rows.ndim not in (1, 2):
        raise ValueError(f"betas must have shape (B,) or (F, B), got {rows.shape}")
    return np.atleast_2d(rows).mean(axis=0) if rows.size else np.zeros(0)


def finite_array(value: Any, name: str) -> np.ndarray:
    """`value` in float64. It must hold numbers alone, and none whose square could overflow."""
    with np.errstate(invalid="ignore", over="ignore"):
        array = np.asarray(as_float_array(value, name), np.float64)
    if not -LARGEST < array.min(initial=0) <= array.max(initial=0) < LARGEST:
        place = np.argwhere(~(np.abs(array) < LARGEST))[0]
        raise ValueError(f"{name} holds NaN or infinity, or is beyond {LARGEST:g}, at {place}")
    return array


def _described(gender: str, num_joints: int) -> str:
    return f"{gender} {FAMILIES.get(num_joints, 'body')}"


def _read(source: Any) -> _Shapes:
    if isinstance(source, Mapping):
        return _shapes(source)
    with errors_in(source), Path(source).open("rb") as file:
        return _shapes(Npz(file))


def _shapes(model: Mapping[str, Any]) -> _Shapes:
    if absent := [key for key in _KEYS if key not in model]:
        raise ValueError(f"a body model has the keys {list(_KEYS)}, and this lacks {absent}")
    arrays = (model[key] for key in _KEYS)
    # The pickled models hold SciPy's sparse matrices and chumpy's arrays.
    dense = (x.toarray() if hasattr(x, "toarray") else np.asarray(x) for x in arrays)
    vertices, directions, regressor = map(finite_array, dense, _KEYS)
    shapes = vertices.shape, directions.shape[:-1], (*regressor.shape[1:], 3)
    if regressor.ndim != 2 or len(regressor) not in FAMILIES or len(set(shapes)) > 1:
        raise ValueError(
            f"{', '.join(_KEYS)} must be (V, 3), (V, 3, B) and (J, V), with J in {list(FAMILIES)}; "
            f"got {vertices.shape}, {directions.shape} and {regressor.shape}"
        )
    if FAMILIES[len(regressor)] == "SMPL-X":
        # Facial expressions follow its 300 shapes, or the 10 of its first version.
        directions = directions[..., : 10 if directions.shape[-1] == 20 else 300]
    return _Shapes(regressor @ vertices, np.tensordot(regressor, directions, 1))
