"""Drives a command's runs to their end, round by round."""
