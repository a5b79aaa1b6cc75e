"""A trained agent: loading, evaluating, filming, exporting, and starting another run from it."""
