"""A release's list of packages, accepted only if a trusted key has signed its hash."""

import gzip
import io
import lzma
import re
import tarfile
import zlib
from pathlib import Path

import pysequoia
from debian.arfile import ArError
from debian.deb822 import Release
from debian.debfile import DebFile

from patchwatt.debian.index import Index
from patchwatt.debian.mirror import AbsentFileError, Mirror
from patchwatt.errors import InfraError, UsageError

# Debian's archive keys. A release is also signed with its predecessor's key and, later, its successor's.
FINGERPRINTS = {
    "1f89983e0081fde018f3cc9673a4f27b8dd47936",  # 11, bullseye
    "b8b80b5b623eab6ad8775c45b7c5d7d6350947f8",  # 12, bookworm
    "04b54c3cdca79751b16bc6b5225629df75b188bd",  # 13, trixie
}
KEYRING_PACKAGE = "debian-archive-keyring"
OLD_RELEASES = "http://archive.debian.org/debian"
MAX_INDEX_BYTES = 512 << 20

_INDEXES = {"main/binary-amd64/Packages.xz": lzma.open, "main/binary-amd64/Packages.gz": gzip.open}
_KEYRING = "./usr/share/keyrings/debian-archive-keyring"
_MAX_KEYRING_BYTES = 4 << 20
_MALFORMED = (KeyError, ValueError, EOFError, OSError, ArError, tarfile.TarError, lzma.LZMAError, zlib.error)


def verified_index(mirror: Mirror, release: str, keyring: Path | None) -> bytes:
    """The text of Packages. Without a keyring, Debian's keys come from the mirror and must match `FINGERPRINTS`."""
    try:
        signed = mirror.read(f"dists/{release}/InRelease")
    except AbsentFileError as error:
        raise UsageError(
            f"{error} debian_release is a code name, such as bullseye, bookworm or trixie. For a release past its "
            f'end of life, set debian_mirror = "{OLD_RELEASES}".'
        ) from None
    try:
        keys = _keys_in(keyring) if keyring else None
        index, text = None, None
        if keys is None:
            text = Release(signed.decode(errors="replace"))
            index = _index_named_in(text, mirror, release)
            keys = _debian_keys(Index(index), mirror)
        verified = _verified(signed, keys, f"dists/{release}/InRelease from {mirror.name}")
        if release not in (verified.get("Codename"), verified.get("Suite")):
            raise InfraError(f"{mirror.name} gives the release {verified.get('Codename')} in place of {release}.")
        # Text around the signed part must not choose the index.
        return index if index is not None and text == verified else _index_named_in(verified, mirror, release)
    except _MALFORMED as error:
        raise InfraError(
            f"{mirror.name} does not hold a readable Debian {release} for amd64 ({type(error).__name__}: {error}). "
            "Does a proxy or a login page answer in its place?"
        ) from None


def _verified(signed: bytes, keys: list[pysequoia.Cert], name: str) -> Release:
    try:
        return Release(pysequoia.verify(bytes=signed, store=lambda _: keys).bytes or b"")
    except RuntimeError:
        raise InfraError(
            f"{name} has no good signature by a trusted key, so nothing from it is used. For a mirror that you sign "
            "yourself, or a release newer than patchwatt's keys, name a file of keys in the setting debian_keyring."
        ) from None


def _index_named_in(text: Release, mirror: Mirror, release: str) -> bytes:
    listed = {entry["name"]: entry for entry in text["SHA256"]}
    name = next((name for name in _INDEXES if name in listed), next(iter(_INDEXES)))
    size = min(int(listed[name]["size"]), MAX_INDEX_BYTES)
    packed = mirror.read(f"dists/{release}/{name}", listed[name]["sha256"], size)
    with _INDEXES[name](io.BytesIO(packed)) as unpacked:  # type: ignore[operator]
        index = bytes(unpacked.read(MAX_INDEX_BYTES))
    if len(index) == MAX_INDEX_BYTES:
        raise ValueError(f"{name} is too large")
    return index


def _keys_in(keyring: Path) -> list[pysequoia.Cert]:
    try:
        return pysequoia.Cert.split_bytes(keyring.read_bytes())
    except (OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"debian_keyring {keyring} is not a readable file of OpenPGP keys: {cause}") from None


def _debian_keys(unverified: Index, mirror: Mirror) -> list[pysequoia.Cert]:
    """Nothing of this package reaches the disk, since nothing vouches for it yet."""
    keys: list[pysequoia.Cert] = []
    for package in unverified.named(KEYRING_PACKAGE)[:1]:
        tar = DebFile(fileobj=io.BytesIO(mirror.read(package.path, package.sha256))).data.tgz()
        for member in tar:
            if member.isfile() and re.fullmatch(rf"{_KEYRING}\.(gpg|pgp)", member.name):
                content = tar.extractfile(member)
                assert content
                try:
                    keys += pysequoia.Cert.split_bytes(content.read(_MAX_KEYRING_BYTES))
                except RuntimeError:
                    raise ValueError(f"{KEYRING_PACKAGE} holds no keys") from None
    return [key for key in keys if key.fingerprint in FINGERPRINTS]
