"""From settings to a trained run: the assembly, the algorithm, and the session around it."""
