"""Program functions written directly in LLVM, to test the scheduler apart from the compiler."""

import numpy as np

from tegula import ir
from tegula.backends import native
from tegula.backends.base import Artifact
from tegula.backends.native.text import Module, constant, zero

POINTER = ir.PointerType(ir.i64)


def build(body, types=(POINTER,), processor=None, arena_size=256, **options):
    module = Module()
    f = module.function(native.ENTRY, "i32", native.PROGRAM_PARAMETERS)
    body(f)
    f.ret(zero("i32"))
    processor = processor or native.host_processor()
    files, metadata = native.package(module, processor, parameter_types=types, arena_size=arena_size, **options)
    return Artifact(body.__name__, files, metadata)


def load(body, *arguments, **options):
    return native.NativeExecutable(build(body, *arguments, **options))


def launch(executable, grid, *arguments):
    addresses = [value.ctypes.data if isinstance(value, np.ndarray) else value for value in arguments]
    executable.launch((*grid, 1, 1)[:3], addresses, 0, ())


def argument(f, index, type="ptr"):
    return f.load(type, f.offset(f["arguments"], 8 * index))


def side(f, axis):
    return f.load("i32", f.offset(f["launch"], 4 * axis))


def own_element(f):
    """The address of this program's element of the first argument."""
    number = f.add(f.multiply(f.add(f.multiply(f["z"], side(f, 1)), f["y"]), side(f, 0)), f["x"])
    return f.offset(argument(f, 0), number, "i64")


def count_visit(f):
    f.emit("i64", f"atomicrmw add {own_element(f)}, i64 1 monotonic")


def note_thread(f):
    """Take a millisecond, and store the thread's identity."""
    f.call("i32", "usleep", constant("i32", 1000))
    f.store(f.call("i64", "PyThread_get_thread_ident"), own_element(f))


def wait_until(f, address, least):
    done = f.new_label()
    with f.loop(0, 1 << 62):
        f.jump_if(f.compare("sge", f.emit("i64", f"load atomic i64, {address} acquire, align 8"), least), done)
        native.pause(f)
    f.begin(f.jump(done))


def meet_everyone(f):
    """A barrier across the grid."""
    f.emit("i64", f"atomicrmw add {argument(f, 0)}, i64 1 acq_rel")
    wait_until(f, argument(f, 0), f.cast("zext", side(f, 0), "i64"))


def can_run(name):
    processor, host = native.named_processor(name), native.host_processor()
    return processor.architecture == host.architecture and processor.features <= host.features
