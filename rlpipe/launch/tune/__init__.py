"""`rlpipe tune`."""
