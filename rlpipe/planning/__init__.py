"""Checks each run, decides whether it starts, resumes or is reused, and prepares its folder."""
