"""Builds a run, trains it, and saves and logs what it does."""
