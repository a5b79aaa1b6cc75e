"""A trained agent at play: its games, their summary and a video."""
