"""A folder of files, local or behind a URL. Files are written whole, named by their hash, and checked when read."""

import copy
import io
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import fsspec
from filelock import FileLock, Timeout

from .errors import TutelageError
from .files import MAX_FILE_BYTES, File, digest, read_up_to
from .urls import parse_url

# A transfer may take as long as it needs, but not stand still for longer than this.
STALL_SECONDS = 30
EXAMPLES = {"example:pong": Path(__file__).with_name("pong-digest.zip")}
EXTRAS = {"http": "http", "https": "http", "s3": "s3", "hf": "hf"}

Location = str | os.PathLike[str]


class TransferError(TutelageError):
    """A read or write failed for a reason that may pass."""


class TakenError(TutelageError):
    """A file that must not be replaced is there already."""


class Store:
    """A folder. Its `name` and its errors leave out a URL's password and query, where credentials travel."""

    def __init__(self, location: Location) -> None:
        text = os.fspath(location).removeprefix("file://")
        text = str(EXAMPLES.get(text, text))
        self._url = parse_url(text)
        self._anonymous = False
        self.is_local = self._url is None
        self.name = self._url.shown if self._url else os.path.expanduser(text).rstrip("/") or text
        self._protocol = self._url.scheme if self._url else "file"
        # Absolute, because a worker may have another working directory.
        self._root = self.name if self._url else os.path.abspath(self.name)

    def __repr__(self) -> str:
        return f"Store({self.name!r})"

    def __truediv__(self, path: str) -> "Store":
        child = copy.copy(self)
        child.name = f"{self.name}/{path}"
        child._root = f"{self._root}/{path}"
        child._url = self._url and self._url._replace(place=f"{self._url.place}/{path}")
        return child

    @property
    def parent(self) -> "Store":
        above = copy.copy(self)
        above._root = self._root.rpartition("/")[0]
        above.name = os.path.normpath(f"{self.name}/..") if self.is_local else above._root
        above._url = self._url and self._url._replace(place=self._url.place.rpartition("/")[0])
        return above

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
            return fsspec.filesystem(self._protocol, use_listings_cache=False, **self._backend_options())
        except (ImportError, ValueError):
            extra = EXTRAS.get(self._protocol)
            mend = f"install Tutelage's `{extra}` extra, as in pip install '.[{extra}]'" if extra else "install one"
            raise TutelageError(f"no fsspec backend for {self._protocol}:// URLs: {mend}") from None

    def _backend_options(self) -> dict[str, Any]:
        if self._protocol in ("http", "https"):
            import aiohttp

            stall = aiohttp.ClientTimeout(total=None, sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)
            # A signature covers the URL's very characters, so it must not be encoded again.
            # The backend's own retries would multiply those of `retried`, which also covers a damaged file.
            return {"encoded": True, "retries": 0, "client_kwargs": {"timeout": stall}}
        return {"anon": True} if self._anonymous else {}

    def fetch(self, path: str, limit: int) -> bytes:
        with self.failing("read", path), self.open(path, stream=True) as stream:
            return read_up_to(stream, limit)

    def open(self, path: str = "", stream: bool = False) -> IO[bytes]:
        """With `stream`, for reading once from the start, which any HTTP server allows."""
        whole = stream and self._protocol in ("http", "https")
        options = {"block_size": 0} if whole else {"cache_type": "none"}
        return self._reading(lambda: self.fs.open(self._locate(path), "rb", **options))

    def _reading[Result](self, ask: Callable[[], Result]) -> Result:
        """A public S3 bucket is read without credentials when the user has none that it accepts."""
        try:
            return ask()
        except Exception as error:
            refused = isinstance(error, PermissionError) or type(error).__name__ == "NoCredentialsError"
            if self._protocol != "s3" or self._anonymous or not refused:
                raise
        self._anonymous = True
        return ask()

    def write(self, path: str, data: bytes | Path, replace: bool = True) -> None:
        """Readers see the old file or the new one, never a part: by one PUT, or locally by a rename.

        `data` may be a local file to copy. Without `replace`, raises TakenError if there is a file already.
        """
        with self.failing("write", path):
            if self.is_local:
                _write_local(Path(self._locate(path)), data, replace)
                return
            send = self.fs.pipe_file if isinstance(data, bytes) else self.fs.put_file
            operands = (self._locate(path), data) if isinstance(data, bytes) else (str(data), self._locate(path))
            send(*operands, mode="overwrite" if replace else "create")

    def put(self, stem: str, suffix: str, data: bytes) -> File:
        """Write under a name that ends in the hash, so two writers can only ever agree."""
        if len(data) > MAX_FILE_BYTES:
            raise TutelageError(f"{self.name}/{stem} would be larger than the limit of {MAX_FILE_BYTES:,} bytes")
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
            return self._reading(lambda: self.fs.exists(self._locate(path)))

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError), self.failing("delete", path):
            self.fs.rm_file(self._locate(path))

    def move(self, target: "Store") -> None:
        """Move this whole folder, within one file system."""
        with self.claim(), self.failing("move", ""):
            self.fs.makedirs(target.parent._locate(""), exist_ok=True)
            self.fs.mv(self._locate(""), target._locate(""), recursive=True)

    def list(self, path: str = "") -> list[str]:
        """The names directly inside a folder, numbers in their natural order."""
        try:
            with self.failing("list", path):
                found = self._reading(lambda: self.fs.ls(self._locate(path), detail=False))
        except FileNotFoundError:
            return []
        names = [name.rstrip("/").rpartition("/")[2] for name in found]
        return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Keep other local commands out. Object stores have no lock; there `Journal` notices a second writer."""
        if not self.is_local:
            yield
            return
        with self.failing("write", ""):
            Path(self._root).mkdir(parents=True, exist_ok=True)
            lock = FileLock(self._locate(".lock"), thread_local=False)
            with suppress(Timeout):
                lock.acquire(timeout=2)
        if not lock.is_locked:
            raise TutelageError(f"another command is writing {self.name}")
        try:
            yield
        finally:
            lock.release()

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
            status = getattr(cause, "status", None) or getattr(getattr(cause, "response", None), "status_code", None)
            absent = isinstance(error, FileNotFoundError | NotADirectoryError) and verb != "write"
            if absent and (not self._protocol.startswith("http") or cause is error or status == 404):
                raise FileNotFoundError(path) from None
            where = f"{self.name}/{path}".rstrip("/")
            if isinstance(error, FileExistsError) and not self.is_local:
                raise TakenError(f"{where} already exists") from None
            reason = (self.is_local and getattr(error, "strerror", None)) or type(cause).__name__
            raise TransferError(f"cannot {verb} {where}: {f'HTTP {status}' if status else reason}") from None

    def _locate(self, path: str) -> str:
        return self._url.joined(path) if self._url else f"{self._root}/{path}".rstrip("/")


def _write_local(final: Path, data: bytes | Path, replace: bool) -> None:
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream, io.BytesIO(data) if isinstance(data, bytes) else data.open("rb") as source:
            shutil.copyfileobj(source, stream, 2**22)
            stream.flush()
            os.fsync(stream.fileno())
        if not replace:
            try:
                # Only one of several writers can take the name.
                final.touch(exist_ok=False)
            except FileExistsError:
                raise TakenError(f"{final} already exists") from None
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def as_store(location: Location | Store) -> Store:
    """Whatever the API returns keeps its store, and so a URL's credentials, which its path leaves out."""
    found = getattr(location, "store", location)
    return found if isinstance(found, Store) else Store(found)
