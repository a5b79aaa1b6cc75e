"""Deals with the machine and the process: cores, memory, signals, ranks, random streams and CPU kernels."""
