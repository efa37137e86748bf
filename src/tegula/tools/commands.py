"""The subcommands of `tegula`."""

from __future__ import annotations

from pathlib import Path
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


@app.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
def explain(
    arguments: Annotated[list[str], typer.Argument(help="script.py ARGS, or -m module ARGS")],
    target: Annotated[str | None, typer.Option(help="Explain for this target, such as cuda or sm_80.")] = None,
    output: Annotated[Path, typer.Option(help="The folder for the pages.")] = Path("tegula-explain"),
) -> None:
    """Run a program, and write a page that shows what the compiler did with each of its kernels."""
    from tegula.tools.explain import explain_program

    explain_program(arguments, target, output)


@app.command()
def layout(
    text: Annotated[str, typer.Argument(help='Such as "BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])"')],
    shape: Annotated[str | None, typer.Option(help="The tile's shape, such as 32,64.")] = None,
    bits: Annotated[int | None, typer.Option(min=1, max=64, help="An element's width, for banks.")] = None,
    svg: Annotated[Path | None, typer.Option(help="Write the drawing to this file.")] = None,
) -> None:
    """Draw which warp, lane and register, or which bank, holds each element."""
    from tegula.tools.layout import show_layout

    show_layout(text, shape, bits, svg)


@app.command()
def info() -> None:
    """List the targets, their features, and what each is missing."""
    from tegula.tools.info import report

    print(report())


@app.command(name="compile")
def compile_kernel(
    kernel: Annotated[str, typer.Argument(help="file.py:name")],
    signature: Annotated[str, typer.Option(help='A type or a constant for each parameter: "*fp32:16, i32, 1024".')],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The files' path, without .o or .h.")] = None,
    name: Annotated[str | None, typer.Option(help="The C function's name, if not the kernel's.")] = None,
    triple: Annotated[str | None, typer.Option(help="An LLVM target triple, if not the host's.")] = None,
    cpu: Annotated[str | None, typer.Option(help="A processor or a feature set.")] = None,
    features: Annotated[str | None, typer.Option(help='LLVM features, such as "+m,+f,+v".')] = None,
    dma: Annotated[str | None, typer.Option(help="Which copies use DMA: hinted, or all.")] = None,
    scratchpad_kib: Annotated[int, typer.Option(min=0, help="The scratchpad's size.")] = 1024,
    num_stages: Annotated[int, typer.Option(help="1 turns double buffering off.")] = 2,
    debug: Annotated[bool, typer.Option("--debug", help="Keep assertions.")] = False,
) -> None:
    """Write a kernel as an object file and a C header, for a machine with a scratchpad."""
    from tegula.tools.compiling import compile_files

    machine = {"triple": triple, "cpu": cpu, "features": features, "dma": dma}
    try:
        print(
            compile_files(
                kernel,
                signature,
                output=output,
                name=name,
                scratchpad_kib=scratchpad_kib,
                num_stages=num_stages,
                debug=debug,
                **machine,
            )
        )
    except (tegula.TritonError, OSError) as error:
        raise SystemExit(f"tegula: {error}") from None


@app.command()
def tune(
    tables: Annotated[
        list[str] | None, typer.Argument(help="The tables of settings to search; all by default.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="cpu or cuda")] = None,
) -> None:
    """Search for the operator library's best block sizes on this machine."""
    try:
        from tegula.ops import search

        for found in search.tune(tables or (), device):
            outcome = f"{dict(found.settings)}, {found.gain:.2f}x" if found.settings else "the shipped settings stand"
            print(f"{found.table}: {outcome}", flush=True)
    except (ImportError, ValueError) as error:
        raise SystemExit(f"tegula: {error}") from None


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
