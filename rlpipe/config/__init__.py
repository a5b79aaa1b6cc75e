"""Reads, merges and validates experiment files, without importing torch."""
