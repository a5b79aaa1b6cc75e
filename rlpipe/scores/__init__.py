"""Computes a run's final score, human-normalised scores, and aggregates over games and seeds."""
