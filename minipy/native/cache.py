"""Built code on disk: private to the user, bounded in size, and never trusted without its checksum.

An entry is the built file followed by its SHA-256. It appears by an atomic rename, so concurrent
processes and killed builds leave nothing half-written. Any trouble with the folder only costs a build.
"""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
import time
from pathlib import Path

from minipy.errors import warn

_FORMAT = b"minipy cache 1"
_SUFFIX, _PARTIAL = ".built", ".partial"
_OURS = re.compile("[0-9a-f]{40}")  # the folder may hold other files of the user's
_DIGEST_SIZE = 32
_DEFAULT_MEGABYTES = 256
_ABANDONED_AFTER = 3600  # seconds


def folder() -> Path:
    """Return the cache's folder, which may not exist."""
    chosen = os.environ.get("MINIPY_CACHE_DIR")
    if chosen:
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "minipy"


def _limit() -> float:
    text = os.environ.get("MINIPY_CACHE_MB", "").strip()
    with contextlib.suppress(ValueError):
        if (megabytes := float(text or _DEFAULT_MEGABYTES)) >= 0:
            return megabytes * 2**20
    warn(f"MINIPY_CACHE_MB={text!r} is not a number of megabytes, so {_DEFAULT_MEGABYTES} is used.", RuntimeWarning)
    return _DEFAULT_MEGABYTES * 2**20


def _is_private(status: os.stat_result) -> bool:
    """Code that someone else could have written must not be run."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def key(*parts: str) -> str:
    """Return the name of the entry that is determined by `parts`."""
    digest = hashlib.sha256(_FORMAT)
    for part in parts:
        digest.update(hashlib.sha256(part.encode(errors="surrogateescape")).digest())
    return digest.hexdigest()[:40]


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def load(name: str) -> bytes | None:
    """Return an entry, or None if it is missing, damaged or not the user's own."""
    path = folder() / (name + _SUFFIX)
    try:
        with open(path, "rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            content = file.read()
    except OSError:
        return None
    data, checksum = content[:-_DIGEST_SIZE], content[-_DIGEST_SIZE:]
    if checksum != _checksum(name, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return data


def save(name: str, data: bytes) -> None:
    """Store an entry if the folder allows it."""
    limit = _limit()
    with contextlib.suppress(OSError):
        place = folder()
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(suffix=_PARTIAL, prefix=name, dir=place)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data + _checksum(name, data))
            os.replace(partial, place / (name + _SUFFIX))
        except BaseException:
            os.unlink(partial)
            raise
        _trim(place, limit)


def _trim(place: Path, limit: float) -> None:
    entries = []
    for entry in os.scandir(place):
        if not _OURS.match(entry.name):
            continue
        with contextlib.suppress(OSError):  # another process may be trimming too
            status = entry.stat()
            if entry.name.endswith(_SUFFIX):
                entries.append((status.st_mtime, status.st_size, entry.path))
            elif entry.name.endswith(_PARTIAL) and time.time() - status.st_mtime > _ABANDONED_AFTER:
                os.unlink(entry.path)
    excess = sum(size for _, size, _ in entries) - limit
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        excess -= size
        with contextlib.suppress(OSError):
            os.unlink(path)
