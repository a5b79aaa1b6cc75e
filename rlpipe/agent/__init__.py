"""Loads, evaluates, films and exports a trained agent, and starts other runs from it."""
