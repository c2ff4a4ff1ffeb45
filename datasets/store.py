"""A folder of files, local or behind a URL. Files are written whole, named by their hash, and checked when read."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol
from urllib.parse import urlsplit

import fsspec
from filelock import FileLock, Timeout
from pydantic import Field, field_validator

from .errors import DamagedError, TutelageError
from .frozen import Frozen

MAX_FILE_BYTES = 2**31
EXTRAS = {"http": "http", "https": "http", "s3": "s3", "hf": "hf"}

Location = str | os.PathLike[str]


class TransferError(TutelageError):
    """A read or write failed for a reason that may pass."""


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
        raise DamagedError(f"{source.name}/{file.path} is missing") from None
    if not file.matches(data):
        raise DamagedError(f"{source.name}/{file.path} is damaged: it is not the file that the manifest lists")
    return data


def read_up_to(stream: IO[bytes], limit: int) -> bytes:
    pieces = []
    while limit and (piece := stream.read(min(limit, 2**26))):
        pieces.append(piece)
        limit -= len(piece)
    return b"".join(pieces)


class Store:
    """A folder. Its `name` and its errors leave out a URL's password and query, where credentials travel."""

    def __init__(self, location: Location) -> None:
        text = os.fspath(location).removeprefix("file://")
        self.is_local = not re.match(r"[A-Za-z][\w+.-]+://", text)
        if self.is_local:
            self.name, self._query = os.path.expanduser(text).rstrip("/") or text, ""
            # Absolute, because a worker may have another working directory.
            self._protocol, self._root = "file", os.path.abspath(self.name)
        else:
            url = urlsplit(text)
            self._protocol, self._query = url.scheme, url.query and f"?{url.query}"
            self._root = f"{url.scheme}://{url.netloc}{url.path}".rstrip("/")
            self.name = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}".rstrip("/")

    def __repr__(self) -> str:
        return f"Store({self.name!r})"

    def __truediv__(self, path: str) -> "Store":
        child = Store(self._url(path))
        child.name = f"{self.name}/{path}"
        return child

    @property
    def folder(self) -> str:
        return self._root.rpartition("/")[2]

    @property
    def local_path(self) -> str:
        assert self.is_local
        return self._root

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        try:
            # Workers write behind the driver's back, so no listing may be remembered.
            return fsspec.filesystem(self._protocol, use_listings_cache=False)
        except (ImportError, ValueError):
            extra = EXTRAS.get(self._protocol)
            mend = f"install Tutelage's `{extra}` extra, as in pip install '.[{extra}]'" if extra else "install one"
            raise TutelageError(f"no fsspec backend for {self._protocol}:// URLs: {mend}") from None

    def fetch(self, path: str, limit: int) -> bytes:
        with self.failing("read", path), self.open(path, stream=True) as stream:
            return read_up_to(stream, limit)

    def open(self, path: str = "", stream: bool = False) -> IO[bytes]:
        """With `stream`, for reading once from the start, which any HTTP server allows."""
        whole = stream and self._protocol in ("http", "https")
        return self.fs.open(self._url(path), "rb", **({"block_size": 0} if whole else {"cache_type": "none"}))

    def write(self, path: str, data: bytes) -> None:
        """Readers see the old file or the new one, never a part: by one PUT, or locally by a rename."""
        with self.failing("write", path):
            if not self.is_local:
                self.fs.pipe_file(self._url(path), data)
                return
            final = Path(self._url(path))
            final.parent.mkdir(parents=True, exist_ok=True)
            partial = final.with_name(f".{uuid.uuid4().hex}.partial")
            try:
                with partial.open("wb") as stream:
                    stream.write(data)
                    stream.flush()
                    os.fsync(stream.fileno())
                partial.replace(final)
            finally:
                partial.unlink(missing_ok=True)

    def put(self, stem: str, suffix: str, data: bytes) -> File:
        """Write under a name that ends in the hash, so two writers can only ever agree."""
        sha256 = digest(data)
        file = File(path=f"{stem}-{sha256[:12]}{suffix}", size=len(data), sha256=sha256)
        if not self.holds(file):
            self.write(file.path, data)
        return file

    def holds(self, file: File) -> bool:
        try:
            return file.matches(self.fetch(file.path, file.size + 1))
        except FileNotFoundError:
            return False

    def exists(self, path: str = "") -> bool:
        with self.failing("read", path):
            return self.fs.exists(self._url(path))

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError), self.failing("delete", path):
            self.fs.rm_file(self._url(path))

    def list(self, path: str = "") -> list[str]:
        """The names directly inside a folder, numbers in their natural order."""
        try:
            with self.failing("list", path):
                names = [name.rstrip("/").rpartition("/")[2] for name in self.fs.ls(self._url(path), detail=False)]
        except FileNotFoundError:
            return []
        return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Keep other local commands out. Object stores have no lock; there `Journal` notices a second writer."""
        if not self.is_local:
            yield
            return
        with self.failing("write", ""):
            Path(self._root).mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._url(".lock")).acquire(timeout=2)
        except Timeout:
            raise TutelageError(f"another command is writing {self.name}") from None
        with lock:
            yield

    @contextmanager
    def failing(self, verb: str, path: str) -> Iterator[None]:
        """Turn a backend's failure into one line. Backends quote the whole URL, so their words are left out."""
        try:
            yield
        except TutelageError:
            raise
        except Exception as error:
            # The HTTP backend reports every failure as a missing file.
            cause = error.__cause__ or error
            status = getattr(cause, "status", None)
            absent = isinstance(error, FileNotFoundError | NotADirectoryError) and verb != "write"
            if absent and (not self._protocol.startswith("http") or cause is error or status == 404):
                raise FileNotFoundError(path) from None
            reason = (self.is_local and getattr(error, "strerror", None)) or type(cause).__name__
            where = f"{self.name}/{path}".rstrip("/")
            raise TransferError(f"cannot {verb} {where}: {f'HTTP {status}' if status else reason}") from None

    def _url(self, path: str) -> str:
        return f"{self._root}/{path}".rstrip("/") + self._query


def as_store(location: Location | Store) -> Store:
    return location if isinstance(location, Store) else Store(location)
