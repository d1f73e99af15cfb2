"""Settings for Sphinx. `make docs` builds a site from the README, the pages and the docstrings."""

import re
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE))

from write_reference import write_reference  # noqa: E402

import mocax  # noqa: E402

project = html_title = "mocax"
release = mocax.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
# The source folder is the repository's root, so that links are the same there and on the site.
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
html_theme = "furo"
html_show_copyright = html_show_sourcelink = html_copy_source = False
myst_heading_anchors = 3

# A name in single backticks links to its entry, if it has one.
default_role = "py:obj"
# The docstrings give shapes and units, which say more than the annotations do.
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
maximum_signature_line_length = 100


def toctree(entries, *options):
    return "\n".join(["", "```{toctree}", *options, "", *entries, "```", ""])


def add_contents(app, page, source):
    """The site's menu is the README's list of pages, which keeps Sphinx's syntax out of them."""
    if page == "README":
        for group in source[0].partition("\n## Documentation\n")[2].split("\n### ")[1:]:
            pages = re.findall(r"\]\(([\w/-]+)\.md\)", group)
            source[0] += toctree(pages, ":hidden:", f":caption: {group.splitlines()[0]}")
    elif page == "docs/reference":
        introduction, heading, rest = source[0].partition("\n## ")
        source[0] = introduction + toctree(["api/*"], ":glob:", ":maxdepth: 1") + heading + rest


def setup(app):
    write_reference(HERE / "api")
    app.connect("source-read", add_contents)
