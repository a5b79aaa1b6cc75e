"""Defines a study's statistics, tables and figures, and the page that shows them."""
