"""Defines the commands, each of which parses, calls a function and prints."""
