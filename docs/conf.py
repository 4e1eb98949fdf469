"""`sphinx-build -W docs build/manual` builds the manual, and runs its notebooks."""

import ensunc

project, release, author = "ensunc", ensunc.__version__, "the ensunc developers"
copyright = author
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

default_role = "code"
autodoc_typehints, autodoc_member_order = "none", "bysource"
napoleon_google_docstring = False

myst_heading_anchors = 3
nb_execution_mode, nb_execution_in_temp, nb_execution_timeout = "force", True, 600
nb_execution_raise_on_error = True
nb_output_stderr, nb_merge_streams = "remove", True

html_theme, html_title = "sphinx_book_theme", "ensunc"
