"""Chooses an experiment's runs: all at once for `rlpipe run`, or in rounds and by a plan for `rlpipe compare`."""
