"""Trains one run's folder, from its last checkpoint to its end."""
