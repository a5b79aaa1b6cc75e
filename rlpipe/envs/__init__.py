"""Puts vectors of environments behind one small interface."""
