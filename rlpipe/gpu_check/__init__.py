"""Holds the steps of `rlpipe gpu-check`, which compare a device with the CPU and then time it."""
