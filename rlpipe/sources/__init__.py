"""Defines a reader for each format of results, and the one record that they all give."""
