"""Every public name of Triton 3.6, and those added by 3.9, exists with its keywords."""

import functools
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

# Members that only instances have.
ON_INSTANCES = {"dtype", "layout", "block_shape", "block_type", "nbytes_per_cta", "src", "cache_key"}


def find(path):
    from tegula.language.tensors import METHODS

    def member(owner, name):
        if isinstance(owner, type) and not hasattr(owner, name):
            return (
                METHODS[name] if owner.__name__ == "tensor" else None if name in ON_INSTANCES else getattr(owner, name)
            )
        if inspect.ismodule(owner) and not hasattr(owner, name):
            return importlib.import_module(f"{owner.__name__}.{name}")
        return getattr(owner, name)

    return functools.reduce(member, path.split(".")[1:], importlib.import_module("triton"))


def complaint(line):
    path, _, keywords = line.rstrip(")").partition("(")
    try:
        found = find(path)
    except (AttributeError, ImportError, KeyError) as error:
        return f"{path}: {error!r}"
    if keywords and "__" not in path and found is not slice:
        parameters = inspect.signature(found).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        missing = [word for word in keywords.split(", ") if word[0] != "*" and word not in parameters]
        return missing and not takes_any and f"{path} lacks {missing}"
    return None


def test_every_name_exists_with_its_keywords():
    assert subprocess.check_output([sys.executable, "-m", "tegula", "run", __file__], text=True) == ""


if __name__ == "__main__":
    lines = Path(__file__).with_name("triton_names.txt").read_text().splitlines()
    for text in filter(None, (complaint(line) for line in lines if line.startswith("triton"))):
        print(text)
