"""Draws learning curves, and sets the look of every figure."""
