"""The subcommands of `tegula`."""

from __future__ import annotations

from typing import Annotated

import typer

import tegula
from tegula import disk_cache, settings

app = typer.Typer(
    help="A tile-kernel compiler that runs Triton programs on CPUs and NVIDIA GPUs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
cache = typer.Typer(help="Show or clear the cache of compiled code and tuning results.")
app.add_typer(cache, name="cache")

_CACHE_CONTENTS = {disk_cache.CODE: "compiled code", disk_cache.TUNING: "tuning results"}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tegula {tegula.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Holds the options that come before a subcommand."""


@app.command()
def run(arguments: Annotated[list[str], typer.Argument(help="script.py ARGS, -m module ARGS or -c code")]) -> None:
    """Run a Python program, and its children, with tegula in place of Triton."""
    from tegula.tools.running import run_python

    run_python(arguments)


@app.command()
def info() -> None:
    """List the targets, their features, and what each is missing."""
    from tegula.tools.info import report

    print(report())


@cache.callback(invoke_without_command=True)
def show_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        show()


@cache.command()
def show() -> None:
    """Say where the cache is and what it holds."""
    print(f"folder: {settings.cache_dir() or 'none: there is no home folder, and TEGULA_CACHE_DIR is not set'}")
    for kind, contents in _CACHE_CONTENTS.items():
        entries = disk_cache.entries(kind)
        print(f"{contents}: {len(entries)} entries, {sum(entry.size for entry in entries) / 2**20:.1f} MiB")
    print(f"limit for compiled code: {settings.cache_limit() >> 20} MiB")


@cache.command()
def clear(
    keep_tuning: Annotated[bool, typer.Option("--keep-tuning", help="Remove compiled code only.")] = False,
) -> None:
    """Remove compiled code and tuning results."""
    for kind in [disk_cache.CODE] if keep_tuning else disk_cache.KINDS:
        count = len(disk_cache.entries(kind))
        try:
            disk_cache.clear(kind)
        except OSError as error:
            raise SystemExit(f"tegula: cannot clear the cache: {error}") from None
        print(f"{_CACHE_CONTENTS[kind]}: removed {count} entries")
