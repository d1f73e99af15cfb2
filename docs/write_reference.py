"""Write the pages of the API reference, which tell Sphinx where each docstring goes."""

import inspect

from public_names import public_members, public_objects

# A name goes on the page whose longest prefix matches the module that defines it.
PAGES = {
    "clips": ("Clips and scenes", ["motion", "kinematics", "samples", "pictures"]),
    "skeletons": ("Skeletons", ["skeleton", "rigging", "kinematics.selection"]),
    "files": ("Files and arrays", ["io"]),
    "steps": ("Augmentation steps", ["augment", "kinematics.origin"]),
    "pipelines": ("Pipelines", ["pipeline", "base"]),
    "features": ("Model inputs", ["features", "data.normalizer"]),
    "datasets": ("Datasets", ["data"]),
    "retargeting": ("Retargeting", ["retargeting"]),
    "metrics": ("Metrics", ["metrics"]),
    "rotations": ("Rotations", ["rotations"]),
}
# These are listed together, wherever they are defined.
SUBMODULE_PAGES = {
    "recipes": ("recipes", "Recipes"),
    "keypoints": ("keypoints", "Keypoints"),
    "robots": ("robots", "Robots"),
    "camera": ("camera", "Cameras"),
    "text": ("text", "Captions"),
    "steps": ("custom-steps", "Writing steps"),
}


def page_of(name, value):
    """The file name and the title of the page that a public name is on."""
    if page := SUBMODULE_PAGES.get(name.split(".")[1]):
        return page
    matches = [
        (len(prefix), page, title)
        for page, (title, prefixes) in PAGES.items()
        for prefix in prefixes
        if value.__module__.startswith(f"mocax.{prefix}")
    ]
    return max(matches)[1:]


def entry(name, value):
    if not inspect.isclass(value):
        return f".. autofunction:: {name}\n"
    members = ", ".join(public_members(value))
    options = f"   :members: {members}\n   :inherited-members:\n" if members else ""
    if "__call__" in members:
        options += "   :special-members: __call__\n"
    return f".. autoclass:: {name}\n{options}"


def write_reference(folder):
    pages = {}
    objects = public_objects()
    for name in sorted(objects, key=lambda x: (not inspect.isclass(objects[x]), x)):
        pages.setdefault(page_of(name, objects[name]), []).append(entry(name, objects[name]))
    folder.mkdir(exist_ok=True)
    for (page, title), entries in pages.items():
        text = "\n".join([title, "=" * len(title), "", *entries])
        (folder / f"{page}.rst").write_text(text, "utf-8")
