"""Keeps the run folder on disk."""
