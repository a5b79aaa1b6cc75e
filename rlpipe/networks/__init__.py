"""Defines encoders, memory and heads."""
