"""Sphinx's settings. `./site.sh` builds the site."""

import tensorlang

project = html_title = "tensorlang"
release = tensorlang.__version__

extensions = ["myst_nb"]
default_role = "code"  # docstrings put code in single backquotes
myst_heading_anchors = 4
nb_execution_mode = "off"  # the tests run the notebooks, and the site shows what they have stored
toc_object_entries_show_parents = "all"

html_theme = "furo"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_show_copyright = html_show_sourcelink = html_copy_source = False
