"""Reading what others have shared: packed files, and URLs through a bounded cache."""

import os
import shutil
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

from .errors import DamagedError, TutelageError
from .store import File, Location, Source, Store, TransferError, as_store, read, read_up_to

PACKED = ".zip"
MAX_PACKED_BYTES = 2**33
ATTEMPTS = 4

Result = TypeVar("Result")


class Packed:
    """A folder in one zip file. Over a network only the members that are asked for travel."""

    def __init__(self, file: Store) -> None:
        self.name, self._file = file.name, file
        self._zip: zipfile.ZipFile | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Store]]:
        return Packed, (self._file,)

    def fetch(self, path: str, limit: int) -> bytes:
        with self._lock, self._file.failing("read", ""):
            try:
                self._zip = self._zip or self._open()
                if path not in self._zip.NameToInfo:
                    raise FileNotFoundError(path)
                with self._zip.open(path) as member:
                    return read_up_to(member, limit)
            except zipfile.BadZipFile:
                raise DamagedError(f"{self.name}/{path} is damaged, or this is no packed curriculum") from None

    def _open(self) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(self._file.open())
        except ValueError:
            # How fsspec says that a server, such as `python -m http.server`, sends whole files only.
            return zipfile.ZipFile(self._download())

    def _download(self) -> IO[bytes]:
        copy = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the zip file that reads it
        with self._file.open(stream=True) as stream:
            while piece := stream.read(2**20):
                if copy.tell() > MAX_PACKED_BYTES:
                    raise TutelageError(f"{self.name} is larger than the limit of {MAX_PACKED_BYTES:,} bytes")
                copy.write(piece)
        return copy


def open_source(location: Location | Store) -> Source:
    store = as_store(location)
    packed = os.path.isfile(store.name) if store.is_local else store.name.lower().endswith(PACKED)
    return Packed(store) if packed else store


def retried(transfer: Callable[[], Result]) -> Result:
    """A transfer that was cut short looks like a damaged file, so both kinds of failure are tried again."""
    for attempt in range(ATTEMPTS - 1):
        with suppress(TransferError, DamagedError):
            return transfer()
        time.sleep(0.1 * 4**attempt)
    return transfer()


class Downloads:
    """Checked copies of remote files, shared by all of a user's runs. The least recently used go first."""

    def __init__(self) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tutelage"
        self._folder = Path(os.environ.get("TUTELAGE_CACHE") or home) / "downloads"
        self._limit = int(float(os.environ.get("TUTELAGE_CACHE_BYTES") or 2**31))

    def read(self, source: Source, file: File) -> bytes:
        copy = self._folder / file.sha256
        with suppress(FileNotFoundError):
            if file.matches(data := copy.read_bytes()):
                os.utime(copy)
                return data
        data = retried(lambda: read(source, file))
        self._folder.mkdir(parents=True, exist_ok=True)
        if file.size <= min(self._limit, shutil.disk_usage(self._folder).free):
            self._make_room(file.size)
            Store(self._folder).write(file.sha256, data)
        return data

    def _make_room(self, needed: int) -> None:
        copies = []
        for path in self._folder.glob("[0-9a-f]" * 64):
            with suppress(FileNotFoundError):
                copies.append((path.stat().st_mtime, path.stat().st_size, path))
        for _, size, path in sorted(copies, reverse=True):
            needed += size
            if needed > self._limit:
                path.unlink(missing_ok=True)
