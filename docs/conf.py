"""Build the manual as a site, from the repository's root: sphinx-build -W -c docs . build/site"""

import contextlib
import dataclasses
import io
import os
import re
from pathlib import Path

import bluesane
from bluesane.cli.main import COMMANDS, main
from bluesane.settings.fields import Settings

project = "bluesane"
release = bluesane.__version__
copyright = "The bluesane authors"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["*.md", "docs/**"]
exclude_patterns = ["build", ".*"]
html_theme = "furo"
html_title = "bluesane"
html_copy_source = False

myst_heading_anchors = 3
myst_enable_extensions = ["html_image"]
default_role = "literal"
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the descriptions say what each parameter takes
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"


def make_sidebar(readme):
    """Return a toctree for each row of the README's table of pages, captioned with the row's first cell."""
    rows = re.findall(r"^\| (\w[\w ]*) \| (\[.*) \|$", readme.partition("## The manual")[2], re.MULTILINE)
    return "".join(make_toctree(links, f":caption: {heading}\n") for heading, links in rows)


def make_toctree(links, options=""):
    pages = "\n".join(re.findall(r"\]\(([^)#]+\.(?:md|rst))\)", links))
    return f"\n```{{toctree}}\n:hidden:\n{options}\n{pages}\n```\n"


def format_command_help(name):
    os.environ["COLUMNS"] = "88"
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main([name, "--help"])
    return f"\n## `{name}`\n\n```text\n{output.getvalue()}```\n"


def add_generated_sections(app, page, source):
    if page == root_doc:
        source[0] += make_sidebar(source[0])
    elif page == "docs/reference/python":
        source[0] += make_toctree(source[0].partition("| page |")[2])
    elif page == "docs/reference/commands":
        source[0] += "".join(map(format_command_help, COMMANDS))


def format_signature(app, object_type, name, value, options, signature, return_annotation):
    """Abbreviate optional settings to `**settings`, since they are listed below the class."""
    if object_type != "class" or not issubclass(value, Settings):
        return None
    required = [
        field.name for field in dataclasses.fields(value) if field.init and field.default is dataclasses.MISSING
    ]
    return f"({', '.join([*required, '**settings'])})", None


def skip_tuple_fields(app, object_type, name, value, skip, options):
    """Skip a named tuple's fields, which are described as its parameters."""
    return True if (value.__doc__ or "").startswith("Alias for field number") else None


def add_index(app, error):
    Path(app.outdir, "index.html").write_text('<meta http-equiv="refresh" content="0; url=README.html">\n', "utf-8")


def setup(app):
    app.connect("source-read", add_generated_sections)
    app.connect("autodoc-process-signature", format_signature)
    app.connect("autodoc-skip-member", skip_tuple_fields)
    app.connect("build-finished", add_index)
