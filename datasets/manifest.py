"""The JSON file that is published last and makes a folder a history, a curriculum or a run."""

import functools
import json
from collections.abc import Iterator
from importlib import metadata
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .errors import DamagedError, TutelageError, first_problem
from .files import File, Source, digest, mishap
from .frozen import Frozen, added
from .migrations import FORMAT, migrated
from .task import Task

MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 2**25
_BLANK = "0" * 64


class NoManifestError(TutelageError):
    """Nothing has been published here."""


@functools.cache
def library_versions() -> dict[str, str]:
    wanted = {"tutelage", "torch", "numpy", "gymnasium", "ale-py", "minatar", "zarr", "pyarrow"}
    return {name: found.version for name in sorted(wanted) for found in list(metadata.distributions(name=name))[:1]}


class Manifest(Frozen):
    model_config = ConfigDict(validate_by_name=True)

    task: Task = Field(alias="game")
    preset: str | None = added(None)
    settings: dict[str, Any] = {}
    # The identities of what this was made from.
    parents: tuple[str, ...] = ()
    versions: dict[str, str] = Field(default_factory=library_versions)

    def files(self) -> list[File]:
        return list(dict.fromkeys(files_in(self)))

    def encode(self) -> bytes:
        """`checksum` is the hash of these bytes with zeros in its own place."""
        body = {"format": FORMAT, "checksum": _BLANK, **self.model_dump(mode="json")}
        data = json.dumps(body, separators=(",", ":"), allow_nan=False).encode()
        if len(data) > MAX_MANIFEST_BYTES:
            raise TutelageError(
                f"the manifest would be larger than the limit of {MAX_MANIFEST_BYTES:,} bytes; "
                "raise snapshot_every and checkpoint_every, or score fewer teachers"
            )
        return data.replace(_BLANK.encode(), digest(data).encode(), 1)


def identity(*parts: Any) -> str:
    """A hash of plain data, by which equal work is recognised."""
    return digest(json.dumps(parts, sort_keys=True).encode())


def read_manifest[Kind: Manifest](source: Source, kinds: dict[str, type[Kind]]) -> Kind:
    """The manifest, which must be of one of `kinds`."""
    name = f"{source.name}/{MANIFEST}"
    try:
        data = source.fetch(MANIFEST, MAX_MANIFEST_BYTES + 1)
    except FileNotFoundError:
        raise NoManifestError(f"{name} is missing, so there is no {' or '.join(kinds)} there") from None
    if len(data) > MAX_MANIFEST_BYTES:
        raise TutelageError(f"{name} is larger than the limit of {MAX_MANIFEST_BYTES:,} bytes")
    try:
        body = json.loads(data)
        version = body.pop("format")
        checksum = body.pop("checksum").encode()
        kind = str(body["kind"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedError(f"{name} is damaged: {mishap(data) or 'it is not a whole Tutelage manifest'}") from None
    if version not in range(1, FORMAT + 1):
        raise TutelageError(f"{name} has format version {version!r:.20}; this Tutelage reads 1 to {FORMAT}")
    # An editor or Git may have ended the one line.
    blanked = data.rstrip(b"\r\n").replace(checksum, _BLANK.encode(), 1)
    if len(checksum) != len(_BLANK) or digest(blanked).encode() != checksum:
        raise DamagedError(f"{name} is damaged: its checksum does not match")
    if kind not in kinds:
        raise TutelageError(f"{source.name} is a {kind!r:.20}, not a {' or '.join(kinds)}")
    try:
        return kinds[kind].model_validate(migrated(body, version))
    except ValidationError as error:
        raise DamagedError(f"{name} is refused: {first_problem(error)}") from None


def files_in(value: Any) -> Iterator[File]:
    if isinstance(value, File):
        yield value
    elif isinstance(value, BaseModel | dict | tuple):
        parts = value if isinstance(value, tuple) else dict(value).values()
        for part in parts:
            yield from files_in(part)
