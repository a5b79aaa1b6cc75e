"""Goes from an experiment to finished runs: planning, engines, progress, tuning and rounds of seeds."""
