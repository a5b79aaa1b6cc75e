"""Holds the built-in preprocessors. They use rlpipe's public API only, and are found through entry points."""
