"""Gathers runs that exist into a study, gives each its one score, and hands those to the verdict."""
