"""Reading what others have shared: packed files, and URLs through a bounded cache."""

import os
import re
import shutil
import tempfile
import threading
import time
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from .errors import DamagedError, TutelageError
from .files import File, MissingError, Source, mishap, read, read_up_to
from .manifest import MANIFEST
from .store import Location, Store, TransferError, as_store

PACKED = ".zip"
MAX_PACKED_BYTES = 2**33
ATTEMPTS = 4
UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_CHANGED = "the zip's bytes have changed, as when Git converts line ends; `*.zip binary` in .gitattributes stops that"


class Packed:
    """A folder in one zip file. Over a network only the members that are asked for travel."""

    def __init__(self, file: Store) -> None:
        self.name = file.name
        self._file = file
        self._zip: zipfile.ZipFile | None = None
        self._prefix = ""
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Store]]:
        return Packed, (self._file,)

    def fetch(self, path: str, limit: int) -> bytes:
        with self._lock, self._file.failing("read", ""):
            self._zip = self._zip or self._open()
            if self._prefix + path not in self._zip.NameToInfo:
                raise FileNotFoundError(path)
            try:
                with self._zip.open(self._prefix + path) as member:
                    return read_up_to(member, limit)
            except (zipfile.BadZipFile, zlib.error):
                raise DamagedError(f"{self.name}/{path} is damaged: {_CHANGED}") from None

    def holds_other_files(self) -> bool:
        """Whether it is a sound zip file with neither a manifest nor shards."""
        with self._lock, self._file.failing("read", ""):
            self._zip = self._zip or self._open()
        return not any(re.search(rf"{MANIFEST}$|(^|/)shards/", name) for name in self._zip.namelist())

    def _open(self) -> zipfile.ZipFile:
        stream = self._file.open()
        try:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - 1))
            stream.read(1)
        except ValueError:
            # How fsspec says that a server, such as `python -m http.server`, sends whole files only.
            stream.close()
            stream = self._download()
        try:
            archive = zipfile.ZipFile(stream)
        except zipfile.BadZipFile:
            raise DamagedError(f"{self.name} is no packed curriculum: {_what_it_is(stream)}") from None
        # A pack that was unzipped and zipped again has gained an outer folder, and on macOS a shadow of it.
        manifests = [name for name in archive.namelist() if PurePosixPath(name).name == MANIFEST]
        if not manifests and all(member.header_offset for member in archive.infolist()) and archive.infolist():
            # What has opened is one of the zip files inside it.
            raise DamagedError(f"{self.name} is no packed curriculum: it was cut short; fetch it again")
        if len(manifests) > 1 and MANIFEST not in manifests:
            raise TutelageError(f"{self.name} holds {len(manifests)} stored folders; unzip it, and name one")
        if len(manifests) == 1:
            self._prefix = manifests[0].removesuffix(MANIFEST)
        return archive

    def _download(self) -> IO[bytes]:
        copy = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the zip file that reads it
        with self._file.open(stream=True) as stream:
            while piece := stream.read(2**20):
                if copy.tell() > MAX_PACKED_BYTES:
                    raise TutelageError(f"{self.name} is larger than the limit of {MAX_PACKED_BYTES:,} bytes")
                with Store(tempfile.gettempdir()).failing("write", ""):
                    copy.write(piece)
        return copy


def _what_it_is(stream: IO[bytes]) -> str:
    """Why a file does not open as a zip."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(max(0, size - 1000))
    has_its_end = b"PK\x05\x06" in stream.read(1000)
    stream.seek(0)
    start = stream.read(1000)
    if start.startswith(b"PK") and has_its_end:
        return _CHANGED
    if start.startswith(b"PK") or not start:
        return f"it was cut short, at {size:,} bytes; fetch it again"
    return mishap(start) or "it is not a zip file"


def open_source(location: Location | Store) -> Source:
    store = as_store(location)
    packed = os.path.isfile(store.name) if store.is_local else store.name.lower().endswith(PACKED)
    return Packed(store) if packed else store


def retried[Result](transfer: Callable[[], Result]) -> Result:
    """A transfer that was cut short looks like a damaged file, so both kinds of failure are tried again."""
    for attempt in range(ATTEMPTS - 1):
        try:
            return transfer()
        except MissingError:
            raise
        except (TransferError, DamagedError):
            time.sleep(0.1 * 4**attempt)
    return transfer()


def parse_size(size: str | int) -> int:
    """Bytes, from a number or from text such as 10MB."""
    found = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *([kmg]i?)?b?", str(size).strip().lower().replace("_", ""))
    if not found:
        raise TutelageError(f"cannot read {size!r} as a size; write it like 10MB")
    return int(float(found[1]) * UNITS[found[2] or ""])


class Downloads:
    """Checked copies of remote files, shared by all of a user's runs. The least recently used go first."""

    def __init__(self) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tutelage"
        self._folder = Path(os.environ.get("TUTELAGE_CACHE") or home) / "downloads"
        self._limit = parse_size(os.environ.get("TUTELAGE_CACHE_BYTES") or 2**31)

    def read(self, source: Source, file: File) -> bytes:
        """A cache that cannot be read or written costs only speed."""
        copy = self._folder / file.sha256
        with suppress(OSError):
            if file.matches(data := copy.read_bytes()):
                os.utime(copy)
                return data
        data = retried(lambda: read(source, file))
        with suppress(OSError, TransferError):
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
