"""Defines the preprocessor contract, and the chain that keeps its guarantees."""
