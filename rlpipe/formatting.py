"""Writes counts, sizes and times as people read them."""

import re


def format_count(count: float) -> str:
    """Writes 400000 as `400k`, to three digits."""
    count = float(f"{count:.3g}")
    for scale, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(count) >= scale:
            return f"{count / scale:g}{suffix}"
    return f"{count:g}"


def format_bytes(count: float) -> str:
    return re.sub(r"([kMG]?)$", r" \1B", format_count(count), count=1)


def format_duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def folder_name(text: str) -> str:
    """Returns an environment's id as one folder's name."""
    return re.sub(r"[/\\:]", "_", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_roughly(seconds: float) -> str:
    """Gives a duration in one unit, such as `3 hours`."""
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 1.5 * length:
            return counted(round(seconds / length), unit)
    return counted(max(1, round(seconds)), "second")
