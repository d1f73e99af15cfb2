"""The `Skeleton` pytree, and what follows from its tree and its joint names.

These words are used throughout:

- joint: A point that has a rotation. Joint 0 is the root.
- end site: The tip of a chain, such as the top of the head. It has an offset but no rotation.
- bone: The offset from a joint or an end site to its parent. Joints come first, then end sites.
- node: A joint or an end site, numbered in the order of the file.
- vertex: Any point of a tree, in code that does not care which of these numberings it is given.
- limb: An arm or a leg, as the three joints at the ends of its two long bones.
- IK control: A joint that an animator drags to pose the body, and that is not part of it.
"""
