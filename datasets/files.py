"""A manifest's promise about one file, and reading that keeps it."""

import hashlib
import re
from typing import IO, Protocol

from pydantic import Field, field_validator

from .errors import DamagedError
from .frozen import Frozen

MAX_FILE_BYTES = 2**31


class MissingError(DamagedError):
    """A file that a manifest lists is not there."""


class File(Frozen):
    """A manifest's promise about one file."""

    path: str
    size: int = Field(ge=0, le=MAX_FILE_BYTES)
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")

    @field_validator("path")
    @classmethod
    def _stays_inside(cls, path: str) -> str:
        if not re.fullmatch(r"(\w[\w.-]*/)*\w[\w.-]*", path, re.ASCII):
            raise ValueError(f"{path!r} is not a plain path inside the folder")
        return path

    def matches(self, data: bytes) -> bool:
        return len(data) == self.size and digest(data) == self.sha256


class Source(Protocol):
    """Somewhere to read from. `name` is safe to print and to store."""

    name: str

    def fetch(self, path: str, limit: int) -> bytes:
        """At most `limit` bytes of a file, unchecked. Raises FileNotFoundError."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def read(source: Source, file: File) -> bytes:
    try:
        data = source.fetch(file.path, file.size + 1)
    except FileNotFoundError:
        raise MissingError(f"{source.name}/{file.path} is missing") from None
    if not file.matches(data):
        cause = mishap(data) or _changed_file(data, file, source)
        raise DamagedError(f"{source.name}/{file.path} is damaged: {cause}")
    return data


def mishap(start: bytes) -> str | None:
    """What often arrives in a file's place, known by its first bytes."""
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`, or download the file itself"
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head)", start[:1000], re.IGNORECASE):
        return "it is an HTML page; use the link to the raw file, and sign in if the site asks for that"
    return None


def _changed_file(data: bytes, file: File, source: Source) -> str:
    longer = source.fetch(file.path, 2 * file.size) if len(data) > file.size else data
    if file.matches(longer.replace(b"\r\n", b"\n")):
        return "its line ends were changed to CRLF, as Git does; put `* -text` in .gitattributes and check it out again"
    if len(data) < file.size:
        return f"it was cut short, at {len(data):,} of {file.size:,} bytes"
    return "it is not the file that the manifest lists"


def read_up_to(stream: IO[bytes], limit: int) -> bytes:
    pieces = []
    while limit and (piece := stream.read(min(limit, 2**26))):
        pieces.append(piece)
        limit -= len(piece)
    return b"".join(pieces)
