"""Reads text as people really save it."""

import gzip
import re
import zlib
from pathlib import Path

import chardet

from rlpipe.errors import InputError
from rlpipe.formatting import format_bytes

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_text(path: Path, max_bytes: int) -> str:
    return decode(read_bytes(path, max_bytes), path)


_FIRST_READ = 65_536


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Reads a file, which is unpacked if its name ends in .gz."""
    try:
        with path.open("rb") if without_gz(path) == path else gzip.open(path) as file:
            data = file.read(_FIRST_READ)  # asking for `max_bytes` at once would allocate them all
            if len(data) == _FIRST_READ:
                data += file.read(max(0, max_bytes + 1 - len(data)))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot read it: {getattr(error, 'strerror', None) or error}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path}: the file is larger than the limit of {format_bytes(max_bytes)}.")
    return data


def without_gz(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def decode(data: bytes, path: Path) -> str:
    """Decodes UTF-8, UTF-16, UTF-32 or Windows-1252, without its byte-order mark and with plain newlines."""
    try:
        text = data.decode(
            chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"] or ""
        )
    except (LookupError, UnicodeDecodeError):
        text = None
    if text is None or "\0" in text:
        advice = (
            "Save it as CSV" if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers") else "Save it as UTF-8"
        )
        raise InputError(f"{path}: this is not a text file. {advice}.")
    return re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text
