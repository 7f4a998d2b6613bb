"""The files inside compressed files and archives, read within limits. No name in them is ever used as a path.

libarchive is twice as fast, but ignores gzip's checksum and takes a tar that was cut between two files for whole. So a
damaged feed would be stored as a sound one.
"""

import bz2
import errno
import gzip
import io
import lzma
import posixpath
import re
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, Self
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from patchwatt.base.errors import InfraError, UsageError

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

    def unpack(self, name: str, file: IO[bytes]) -> Iterator[Member]:
        self.packed += file.seek(0, io.SEEK_END)
        try:
            yield from self._open(name, file, 0)
        except _DAMAGE as error:
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                raise InfraError(f"There is no room in {tempfile.gettempdir()} to unpack {name}.") from None
            raise UsageError(f"{name} is cut short or damaged ({error}). Get a whole copy.") from None

    def _open(self, name: str, file: IO[bytes], layer: int) -> Iterator[Member]:
        if layer > MAX_LAYERS:
            raise _past_limit(name, f"{MAX_LAYERS} layers of archives and compression")
        file.seek(0)
        head = file.read(512)
        file.seek(0)
        if decompress := next((opener for mark, opener in _DECOMPRESSORS.items() if head.startswith(mark)), None):
            yield from self._inner(name, decompress(file), layer)
        elif head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
            yield from self._tar(name, file, layer)
        elif head.startswith(_ZIP) and "xl/workbook.xml" not in ZipFile(file).namelist():
            yield from self._zip(name, file, layer)
        else:
            check_file_size(name, file.seek(0, io.SEEK_END))
            file.seek(0)
            yield _COMPRESSED_SUFFIX.sub("", name) if layer else name, file.read()

    def _inner(self, name: str, stream: IO[bytes], layer: int) -> Iterator[Member]:
        """Large layers go through a temporary file: a zip is read from its end, and the CVE List's has 600 MB."""
        with stream, tempfile.SpooledTemporaryFile(16 * _CHUNK) as file:
            while chunk := stream.read(_CHUNK):
                self.unpacked += file.write(chunk)
                if self.unpacked > MAX_UNPACKED_BYTES:
                    raise _past_limit(name, f"{MAX_UNPACKED_BYTES >> 30} GiB unpacked")
                if self.unpacked > max(RATIO_APPLIES_FROM, self.packed * MAX_RATIO):
                    raise _past_limit(name, f"{MAX_RATIO} times its packed size")
            yield from self._open(name, file, layer + 1)

    def _tar(self, name: str, file: IO[bytes], layer: int) -> Iterator[Member]:
        with tarfile.TarFile(fileobj=file, tarinfo=_StrictHeader) as archive:
            while entry := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or memory grows with every member
                path = self._admit(name, entry.name, entry.size)
                if entry.issym() or entry.islnk():
                    folder = posixpath.dirname(path) if entry.issym() else ""
                    self._admit(name, posixpath.normpath(posixpath.join(folder, entry.linkname)), 0)
                elif entry.isreg() and not entry.issparse() and is_wanted(path):
                    yield from self._inner(f"{name}/{path}", archive.fileobject(archive, entry), layer)

    def _zip(self, name: str, file: IO[bytes], layer: int) -> Iterator[Member]:
        with ZipFile(file) as archive:
            for entry in archive.infolist():
                path = self._admit(name, entry.filename, entry.file_size)
                if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile unpacks those without a limit
                    raise UsageError(f"{name} has an unusual zip compression. Pack it again with the default, deflate.")
                if not entry.is_dir() and is_wanted(path):
                    yield from self._inner(f"{name}/{path}", archive.open(entry), layer)

    def _admit(self, name: str, path: str, size: int) -> str:
        path = path.replace("\\", "/")
        if _ESCAPES.search(path):
            raise UsageError(f"{name} holds the path {path[:200]!r}, which escapes the archive. It is refused.")
        self.members += 1
        if self.members > MAX_MEMBERS:
            raise _past_limit(name, f"{MAX_MEMBERS:,} members")
        if not _ARCHIVE_SUFFIX.search(path):
            check_file_size(name, size)
        return path.removeprefix("./")


def check_file_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise _past_limit(name, f"{MAX_FILE_BYTES >> 20} MiB for one file")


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

    def _proc_member(self, archive: tarfile.TarFile) -> Self:
        """tarfile's hook for each header. It holds long names and extended headers in memory, whatever their size."""
        if self.size < 0 or (self.size > MAX_FILE_BYTES and not self.isreg()):
            raise ValueError(f"a header gives a size of {self.size}")
        return super()._proc_member(archive)  # type: ignore[misc, no-any-return]


def _past_limit(name: str, limit: str) -> UsageError:
    return UsageError(f"{name} is past the limit of {limit}. Give only its kernel records, or split it.")
