"""Arrays as zipped Zarr and columns as Parquet, to and from bytes. Equal data gives equal bytes."""

import io
import json
import math
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from numcodecs.zstd import Zstd

from .errors import DamagedError, TutelageError, one_line
from .task import Dtype

ZARR = ".zarr.zip"
PARQUET = ".parquet"
SAFETENSORS = ".safetensors"
MAX_DECODED_BYTES = 2**31
# Less than readers allow, since they count each array's last chunk as whole.
MAX_ENCODED_BYTES = 3 * 2**29
PART_BYTES = 2**28
# 256 Atari frames: long enough for Zstd to find a game's repeats.
CHUNK_BYTES = 256 * 84 * 84


def _zipped(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name])
    return buffer.getvalue()


def encode_arrays(arrays: Mapping[str, np.ndarray], level: int = 3) -> bytes:
    """One Zarr group in one file, which therefore has one hash and cannot lose a chunk unseen."""
    if sum(array.nbytes for array in arrays.values()) > MAX_ENCODED_BYTES:
        raise TutelageError(f"arrays of more than {MAX_ENCODED_BYTES:,} bytes cannot be stored in one file")
    # Only writers pay for these imports.
    import zarr
    from zarr.codecs import ZstdCodec

    memory: dict[str, Any] = {}
    group = zarr.create_group(zarr.storage.MemoryStore(memory))
    for name, array in arrays.items():
        rows = min(len(array), CHUNK_BYTES // max(1, array[:1].nbytes)) if array.ndim else 0
        group.create_array(
            name,
            shape=array.shape,
            dtype=array.dtype,
            chunks=tuple(max(1, size) for size in (rows, *array.shape[1:])[: array.ndim]),
            compressors=ZstdCodec(level=level),
            config={"write_empty_chunks": True},
        )[...] = array
    return _zipped({name: buffer.to_bytes() for name, buffer in memory.items()})


def decode_arrays(data: bytes, name: str) -> dict[str, np.ndarray]:
    """The inverse of `encode_arrays`.

    Zarr's own reader fills a missing chunk with zeros and inflates whatever a chunk claims. This one decodes each
    chunk straight into memory whose size it has checked.
    """
    arrays = {}
    room = MAX_DECODED_BYTES
    with malformed(name), zipfile.ZipFile(io.BytesIO(data)) as archive:
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("its members are compressed twice")
        for key in (path.removesuffix("/zarr.json") for path in archive.namelist() if path.endswith("/zarr.json")):
            meta = json.loads(archive.read(f"{key}/zarr.json"))
            shape = meta["shape"]
            chunk = meta["chunk_grid"]["configuration"]["chunk_shape"]
            if meta["data_type"] not in get_args(Dtype) or (math.prod(shape) and chunk[1:] != shape[1:]):
                raise ValueError(f"{key} has an unknown type or layout")
            count = -(-shape[0] // chunk[0]) if shape and math.prod(shape) else int(not shape)
            room -= count * math.prod(chunk) * np.dtype(meta["data_type"]).itemsize
            if room < 0:
                raise ValueError(f"it would take more than the limit of {MAX_DECODED_BYTES:,} bytes")
            chunks = np.zeros((count, math.prod(chunk)), meta["data_type"])
            for index, out in enumerate(chunks):
                path = "/".join([key, "c", *[str(index), *"0" * len(shape)][: len(shape)]])
                Zstd().decode(archive.read(path), out)
            arrays[key] = chunks.reshape(-1)[: math.prod(shape)].reshape(shape)
    return arrays


def in_parts(arrays: Mapping[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Arrays of any size as groups that each fit a file. A long array goes on in the next group."""
    parts: list[dict[str, np.ndarray]] = [{}]
    room = PART_BYTES
    for name, array in arrays.items():
        rows = max(1, PART_BYTES // max(1, array[:1].nbytes)) if array.ndim else 1
        for piece in np.split(array, range(rows, len(array), rows)) if array.ndim else [array]:
            if piece.nbytes > room or name in parts[-1]:
                parts.append({})
                room = PART_BYTES
            parts[-1][name] = piece
            room -= piece.nbytes
    return parts


def from_parts(parts: Iterable[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    pieces = defaultdict(list)
    for part in parts:
        for name, piece in part.items():
            pieces[name].append(piece)
    return {name: found[0] if len(found) == 1 else np.concatenate(found) for name, found in pieces.items()}


def encode_weights(weights: Mapping[str, np.ndarray]) -> bytes:
    return safetensors.numpy.save({name: np.require(array, requirements="C") for name, array in weights.items()})


def decode_weights(data: bytes, name: str) -> dict[str, np.ndarray]:
    """From a snapshot's Zarr or from safetensors."""
    with malformed(name):
        weights = decode_arrays(data, name) if name.endswith(ZARR) else safetensors.numpy.load(data)
    if bad := first_not_finite(weights):
        raise DamagedError(f"{name} is refused: the weights {bad} are NaN or infinite")
    return weights


def first_not_finite(weights: Mapping[str, np.ndarray]) -> str | None:
    """The name of the first array that holds NaN or infinity. Masks of minus infinity are ordinary, and pass."""
    return next((name for name, array in weights.items() if not (array < np.inf).all()), None)


def encode_table(columns: Mapping[str, np.ndarray] | pa.Table) -> bytes:
    table = columns if isinstance(columns, pa.Table) else pa.table(dict(columns))
    encodings = {pa.int64(): "DELTA_BINARY_PACKED", pa.float32(): "BYTE_STREAM_SPLIT"}
    buffer = io.BytesIO()
    pq.write_table(
        table,
        buffer,
        compression="zstd",
        use_dictionary=False,
        column_encoding={field.name: encodings.get(field.type, "PLAIN") for field in table.schema},
    )
    return buffer.getvalue()


def decode_table(data: bytes, name: str) -> pa.Table:
    with malformed(name):
        file = pq.ParquetFile(pa.BufferReader(data))
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        if not all(pa.types.is_primitive(field.type) for field in file.schema_arrow):
            raise ValueError("it has a column that is not numeric")
        if sum(8 * group.num_rows * group.num_columns + group.total_byte_size for group in groups) > MAX_DECODED_BYTES:
            raise ValueError(f"it would take more than the limit of {MAX_DECODED_BYTES:,} bytes")
        return file.read(use_threads=False)


@contextmanager
def malformed(name: str) -> Iterator[None]:
    """For a file that has the right hash and yet does not follow the format."""
    try:
        yield
    except (TutelageError, MemoryError):
        raise
    except Exception as error:  # Each decoder has its own kinds.
        raise DamagedError(f"{name} does not follow the format: {one_line(error)}") from None
