"""Scores and labels kept by their inputs, each with the time that it took to compute."""

import struct
import time
from collections.abc import Callable
from contextlib import suppress

from ...datasets.files import MAX_FILE_BYTES, digest
from ...datasets.store import Store

# Before an entry's data: a hash of all the rest and of its key, and its seconds.
HEADER = struct.Struct("<64sd")


class JobCache:
    """The cache as one job uses it. Make it when the job starts."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._started = time.monotonic()
        self._seconds_found = 0.0

    @property
    def seconds(self) -> float:
        """What the job has cost, counting the work that it found done."""
        return time.monotonic() - self._started + self._seconds_found

    def get(self, key: str, compute: Callable[[], bytes]) -> bytes:
        """The bytes kept under `key`. A missing or damaged entry is made again."""
        with suppress(FileNotFoundError, struct.error):
            entry = self._store.fetch(key, MAX_FILE_BYTES)
            _, seconds = HEADER.unpack_from(entry)
            data = entry[HEADER.size :]
            if entry == _entry(key, seconds, data):
                self._seconds_found += seconds
                return data
        started = time.monotonic()
        data = compute()
        self._store.write(key, _entry(key, time.monotonic() - started, data))
        return data


def _entry(key: str, seconds: float, data: bytes) -> bytes:
    checksum = digest(struct.pack("<d", seconds) + key.encode() + data)
    return HEADER.pack(checksum.encode(), seconds) + data
