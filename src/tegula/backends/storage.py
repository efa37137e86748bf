"""Artifacts as bytes, for the disk and for other processes."""

from __future__ import annotations

import json

from tegula.backends.base import Artifact


def encode(artifact: Artifact) -> bytes:
    """One line of JSON, then the files one after another."""
    sizes = {name: len(content) for name, content in artifact.files.items()}
    header = json.dumps({"name": artifact.name, "metadata": artifact.metadata, "files": sizes})
    return b"".join([header.encode(), b"\n", *artifact.files.values()])


def decode(stored: bytes) -> Artifact:
    start = stored.index(b"\n") + 1
    header, files = json.loads(stored[:start]), {}
    for name, size in header["files"].items():
        files[name] = stored[start : start + size]
        start += size
    return Artifact(header["name"], files, header["metadata"])
