"""Tools for the author of a preprocessor: the scaffold, the catalogue and the preview."""
