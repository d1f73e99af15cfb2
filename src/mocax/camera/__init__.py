"""Pinhole cameras, and 2D keypoints from 3D clips. docs/cameras.md describes them."""

from mocax.camera.pinhole import Camera
from mocax.camera.projection import project, random_camera, random_view

__all__ = ["Camera", "project", "random_camera", "random_view"]
