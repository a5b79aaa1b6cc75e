"""Defines the presets that an experiment file can extend."""
