"""Films agents at play."""
