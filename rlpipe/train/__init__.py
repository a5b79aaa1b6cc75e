"""Building a run, the training loop, and what it saves and logs."""
