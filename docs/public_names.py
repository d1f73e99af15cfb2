"""What mocax exports. The API reference and the tests of the docstrings both start from this."""

import inspect

import mocax

MODULES = {"mocax": mocax} | {
    f"mocax.{name}": x for name in mocax.__all__ if inspect.ismodule(x := getattr(mocax, name))
}


def public_objects():
    """Each public function and class by its dotted name, the shortest if it has two."""
    found = {}
    for prefix, module in MODULES.items():
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                found.setdefault(value, f"{prefix}.{name}")
    return {name: value for value, name in found.items()}


def public_members(cls):
    """The methods and properties that a class defines, or inherits from another of ours.

    A method that only other modules of mocax call has `:meta private:` in its docstring.
    """
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("mocax")]
    return {
        name: member
        for base in ours
        for name in vars(base)
        if name == "__call__" or not name.startswith(("_", "tree_"))
        if inspect.isroutine(member := getattr(cls, name)) or inspect.isdatadescriptor(member)
        if name not in getattr(cls, "_fields", ()) and not inspect.ismemberdescriptor(member)
        if ":meta private:" not in (member.__doc__ or "")
    }
