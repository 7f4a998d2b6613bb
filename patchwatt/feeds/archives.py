"""The files inside compressed files and archives, read within limits. No name in them is ever used as a path.

libarchive is twice as fast, but ignores gzip's checksum and takes a tar that was cut between two files for whole. So a
damaged feed would be stored as a sound one.
"""

import bz2
import gzip
import io
import lzma
import posixpath
import re
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import IO, Any, Self
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from patchwatt.errors import UsageError

MAX_FILE_BYTES = 256 << 20
MAX_UNPACKED_BYTES = 16 << 30
MAX_MEMBERS = 1_000_000
MAX_LAYERS = 6
MAX_RATIO = 500
RATIO_APPLIES_FROM = 64 << 20

Member = tuple[str, bytes]
"""A file's path, through any archives and without the suffix of a compression, and its content."""

_CHUNK = 1 << 20
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"BZh": bz2.open,
}
_ZIP = (b"PK\3\4", b"PK\5\6")
_PACKED = (*_DECOMPRESSORS, *_ZIP)
_DAMAGE = (EOFError, OSError, ValueError, RuntimeError, lzma.LZMAError, zlib.error, tarfile.TarError, BadZipFile)
_ESCAPES = re.compile(r"^/|^[A-Za-z]:/|(^|/)\.\.(/|$)")
_ARCHIVE_SUFFIX = re.compile(r"\.(t?gz|t?xz|bz2|tar|zip)$", re.I)
_COMPRESSED_SUFFIX = re.compile(r"\.(gz|xz|bz2)$", re.I)
# The feeds' own repositories keep drafts, test data and programs beside their records.
_SKIPPED = re.compile(
    r"(?:^|/)(?:\.[^/]|~\$|(?:__MACOSX|node_modules|tools|scripts|testdata|LICENSES)/"
    r"|cve/(?:reserved|returned|review|testing)/)"
)
_WANTED = re.compile(
    r"\.(?:json|jsonl|ndjson|sha1|dyad|csv|tsv|txt|xlsx|gz|tgz|xz|txz|bz2|tar|zip)$|(?:^|/)(?!CVE-)[^./]+$", re.I
)


def is_searched(path: str) -> bool:
    return not _SKIPPED.search(path)


def is_wanted(path: str) -> bool:
    """Whether a file of a folder, archive or repository is looked at. Its format is then told from its content."""
    return bool(_WANTED.search(path)) and is_searched(path)


class Unpacker:
    """The limits hold for all the files of one source together."""

    def __init__(self) -> None:
        self.packed = self.unpacked = self.members = 0

    def unpack(self, name: str, file: IO[bytes], size: int) -> Iterator[Member]:
        self.packed += size
        try:
            yield from self._open(name, file, 0)
        except _DAMAGE as error:
            raise UsageError(f"{name} is cut short or damaged ({error}). Get a whole copy.") from None

    def spend(self, name: str, size: int) -> None:
        self.unpacked += size
        if self.unpacked > MAX_UNPACKED_BYTES:
            raise _past_limit(name, f"{MAX_UNPACKED_BYTES >> 30} GiB unpacked")
        if self.unpacked > max(RATIO_APPLIES_FROM, self.packed * MAX_RATIO):
            raise _past_limit(name, f"{MAX_RATIO} times its packed size")

    def _open(self, name: str, file: IO[bytes], layer: int) -> Iterator[Member]:
        if layer > MAX_LAYERS:
            raise _past_limit(name, f"{MAX_LAYERS} layers of archives and compression")
        head = file.read(512)
        file.seek(0)
        if decompress := next((opener for mark, opener in _DECOMPRESSORS.items() if head.startswith(mark)), None):
            with decompress(file) as inner:
                is_tar, stream = _is_tar(inner.read(512)), _Metered(self, name, inner)
                inner.seek(0)
                if is_tar:
                    yield from self._tar(name, stream, layer + 2)
                else:
                    yield from self._inner(_COMPRESSED_SUFFIX.sub("", name), _chunks(stream), layer + 1)
        elif _is_tar(head):
            yield from self._tar(name, _Metered(self, name, file), layer + 1)
        elif head.startswith(_ZIP):
            yield from self._zip(name, file, layer + 1)
        else:
            yield name, _joined(name, _chunks(file))

    def _inner(self, name: str, chunks: Iterator[bytes], layer: int) -> Iterator[Member]:
        head = next(chunks, b"")
        if layer > MAX_LAYERS or head.startswith(_PACKED) or _is_tar(head):
            # A zip is read from its end, and the CVE List's inner one is too large for memory.
            with tempfile.SpooledTemporaryFile(16 * _CHUNK) as file:
                for chunk in chain([head], chunks):  # writelines would keep it all in memory first
                    file.write(chunk)
                file.seek(0)
                yield from self._open(name, file, layer)
        else:
            yield name, _joined(name, chain([head], chunks))

    def _tar(self, name: str, stream: "_Metered", layer: int) -> Iterator[Member]:
        with tarfile.TarFile(fileobj=stream, tarinfo=_StrictHeader) as archive:  # type: ignore[arg-type]
            while entry := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or memory grows with every member
                path = self._admit(name, entry.name, entry.size)
                if entry.issym() or entry.islnk():
                    folder = posixpath.dirname(path) if entry.issym() else ""
                    self._admit(name, posixpath.normpath(posixpath.join(folder, entry.linkname)), 0)
                elif entry.isreg() and not entry.issparse() and is_wanted(path):
                    yield from self._inner(f"{name}/{path}", _exactly(entry.size, stream), layer)
        while stream.read(_CHUNK):  # The checksum of the compression comes last.
            pass

    def _zip(self, name: str, file: IO[bytes], layer: int) -> Iterator[Member]:
        with ZipFile(file) as archive:
            entries = [(self._admit(name, entry.filename, entry.file_size), entry) for entry in archive.infolist()]
            # zipfile reads no further than the stated size, so a header that lies fails its checksum.
            self.spend(name, sum(entry.file_size for _, entry in entries))
            if any(entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for _, entry in entries):
                raise UsageError(f"{name} uses an unusual zip compression. Pack it again with the default, deflate.")
            if "xl/workbook.xml" in archive.namelist():
                file.seek(0)
                yield name, _joined(name, _chunks(file))
                return
            for path, entry in entries:
                if not entry.is_dir() and is_wanted(path):
                    with archive.open(entry) as inner:
                        yield from self._inner(f"{name}/{path}", _chunks(inner), layer)

    def _admit(self, name: str, path: str, size: int) -> str:
        path = path.replace("\\", "/")
        if _ESCAPES.search(path):
            raise UsageError(f"{name} holds the path {path[:200]!r}, which escapes the archive. It is refused.")
        self.members += 1
        if self.members > MAX_MEMBERS:
            raise _past_limit(name, f"{MAX_MEMBERS:,} members")
        if size < 0:
            raise ValueError(f"{path!r} has a negative size")
        if not _ARCHIVE_SUFFIX.search(path):
            check_file_size(name, size)
        return path.removeprefix("./")


def check_file_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise _past_limit(name, f"{MAX_FILE_BYTES >> 20} MiB for one file")


class _Metered:
    """A stream that only goes forward, and counts every byte against the limits."""

    def __init__(self, unpacker: Unpacker, name: str, file: IO[bytes]) -> None:
        self.unpacker, self.name, self.file, self.position = unpacker, name, file, 0

    def read(self, size: int) -> bytes:
        if size < 0:
            raise ValueError("a header gives a negative size")
        check_file_size(self.name, size)
        self.unpacker.spend(self.name, size)  # before the work is done
        data = self.file.read(size)
        self.unpacker.unpacked -= size - len(data)
        self.position += len(data)
        return data

    def tell(self) -> int:
        return self.position

    def seek(self, position: int) -> None:
        while self.position < position and self.read(min(position - self.position, _CHUNK)):
            pass


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        # tarfile takes a missing or damaged header for the end of the archive. Newer releases never call `frombuf`.
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # a block of zeros, which is the real end
                raise
            raise EOFError(error) from None


def _is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]


def _chunks(file: IO[bytes] | _Metered) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK), b"")


def _exactly(size: int, stream: _Metered) -> Iterator[bytes]:
    while size:
        if not (chunk := stream.read(min(size, _CHUNK))):
            raise EOFError("it ends within a file")
        size -= len(chunk)
        yield chunk


def _joined(name: str, chunks: Iterable[bytes]) -> bytes:
    data = io.BytesIO()
    for chunk in chunks:
        data.write(chunk)
        check_file_size(name, data.tell())
    return data.getvalue()


def _past_limit(name: str, limit: str) -> UsageError:
    return UsageError(f"{name} is past the limit of {limit}. Give only its kernel records, or split it.")
