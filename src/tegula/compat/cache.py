"""`triton.runtime.cache`: folders of files by key, for clients that keep their own data there."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping
from json import dumps, loads
from pathlib import Path

from tegula import disk_cache
from tegula.runtime import knobs


def triton_key() -> str:
    """Changes whenever the compiler does, so that clients drop what they cached."""
    return f"tegula-{disk_cache.compiler_digest()}"


def _base32(key: str) -> str:
    return base64.b32encode(bytes.fromhex(key)).decode().rstrip("=")


class CacheManager:
    """The base that clients' managers name. tegula's own cache does not go through one."""


class FileCacheManager(CacheManager):
    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        self.key = key
        self.cache_dir = os.path.join(knobs.cache.dir, key)
        self.lock_path = os.path.join(self.cache_dir, "lock")
        os.makedirs(self.cache_dir, 0o700, exist_ok=True)

    def _make_path(self, filename: str) -> str:
        return os.path.join(self.cache_dir, filename)

    def has_file(self, filename: str) -> bool:
        return os.path.exists(self._make_path(filename))

    def get_file(self, filename: str) -> str | None:
        return self._make_path(filename) if self.has_file(filename) else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        unfinished = Path(self._make_path(f"{os.urandom(8).hex()}.partial"))
        unfinished.write_bytes(data if isinstance(data, bytes) else str(data).encode())
        return str(unfinished.replace(self._make_path(filename)))

    def get_group(self, filename: str) -> dict[str, str] | None:
        listing = self.get_file(f"{filename}.group")
        members = loads(Path(listing).read_bytes()) if listing else None
        return members and {name: path for name, path in members.items() if os.path.exists(path)}

    def put_group(self, filename: str, group: Mapping[str, str]) -> str:
        return self.put(dumps(dict(group)), f"{filename}.group")


def get_cache_manager(key: str) -> CacheManager:
    return (knobs.cache.manager_class or FileCacheManager)(_base32(key))
