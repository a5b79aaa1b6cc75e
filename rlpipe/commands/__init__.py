"""Holds a function for each command. The public functions of the same names are here too."""
