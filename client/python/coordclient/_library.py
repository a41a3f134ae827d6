"""coordclient.h, as ctypes sees it. Every call through it releases the GIL."""

import ctypes
import operator
import os
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from enum import IntEnum
from pathlib import Path
from typing import Any


class Code(IntEnum):
    """coord_status."""

    OK = 0
    END = 1
    ARGUMENT = 2
    MEMORY = 3
    SYSTEM = 4
    DAEMON = 5
    ACCESS = 6
    PROTOCOL = 7
    NO_JOB = 8
    REFUSED = 9
    LIMIT = 10
    TIMEOUT = 11
    LOST = 12
    LEFT = 13
    ABORTED = 14
    CANCELLED = 15
    MISMATCH = 16
    LINK = 17
    INTERRUPTED = 18
    INPUT = 19
    REGROUP = 20
    CHECKPOINT = 21
    ROLLBACK = 22
    RETIRED = 23


# The failures that end a generation. Under --on-failure fail, the recovery then raises the same cause.
RECOVERABLE = {Code.TIMEOUT, Code.LOST, Code.LEFT, Code.ABORTED, Code.LINK, Code.REGROUP, Code.ROLLBACK}


class Error(Exception):
    """A failure that the library reports, with its message. `code` is a Code, or the number of a newer one."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message, code)
        self.code = next((known for known in Code if known == code), code)

    def __str__(self) -> str:
        return str(self.args[0])


class Retired(SystemExit):
    """This worker has retired, and the job goes on without it. Unless caught, it ends the program with status 0."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message)
        self.code = 0


def _fields(**types: Any) -> list[tuple[str, Any]]:
    return list(types.items())


class coord_options(Structure):
    _fields_ = _fields(
        struct_size=c_size_t,
        rank=c_int,
        interrupt_fd=c_int,
        size=c_int,
        address=c_char_p,
        job=c_char_p,
        transport=c_char_p,
        key_file=c_char_p,
        join_timeout=c_double,
        timeout=c_double,
        host=c_char_p,
        advertise=c_char_p,
        ports=c_char_p,
        job_options=POINTER(c_char_p),
        source=c_void_p,
        wire_format=c_char_p,
    )


class coord_sync(Structure):
    _fields_ = _fields(number=c_uint64, rows=c_uint64, window=c_int64, last=c_int)


class coord_bytes(Structure):
    _fields_ = _fields(data=c_void_p, size=c_size_t)


class coord_position(Structure):
    _fields_ = _fields(opaque=c_uint64 * 8)


class coord_row_group(Structure):
    _fields_ = _fields(file=c_size_t, rows=c_uint64, stored_size=c_uint64, row_size=c_uint64)


class coord_row_run(Structure):
    _fields_ = _fields(path=c_char_p, version=c_char_p, file_size=c_uint64, first=c_uint64, count=c_uint64)


class coord_row_batch(Structure):
    _fields_ = _fields(count=c_size_t, runs=POINTER(coord_row_run), run_count=c_size_t, order=c_void_p)


class coord_rows(Structure):
    _fields_ = _fields(
        struct_size=c_size_t,
        count=c_size_t,
        columns=c_size_t,
        type=c_int,
        values=c_void_p,
        offsets=c_void_p,
        indices=c_void_p,
        labels=c_void_p,
        weights=c_void_p,
        groups=c_void_p,
    )


class coord_conductor(Structure):
    _fields_ = _fields(
        struct_size=c_size_t,
        context=c_void_p,
        init=CFUNCTYPE(c_void_p, c_void_p),
        consume=CFUNCTYPE(c_void_p, c_void_p, c_uint64, POINTER(coord_bytes), c_int),
        next=CFUNCTYPE(c_void_p, c_void_p, c_uint64, POINTER(coord_bytes)),
        stop=CFUNCTYPE(c_int, c_void_p),
        vote=CFUNCTYPE(c_void_p, c_void_p, POINTER(coord_bytes)),
        save=CFUNCTYPE(c_void_p, c_void_p, POINTER(coord_bytes)),
        load=CFUNCTYPE(c_void_p, c_void_p, POINTER(coord_bytes)),
    )


class coord_rounds_options(Structure):
    _fields_ = _fields(
        struct_size=c_size_t,
        conductor=POINTER(coord_conductor),
        work=CFUNCTYPE(c_void_p, c_void_p, c_uint64, POINTER(coord_bytes), POINTER(coord_bytes)),
        context=c_void_p,
        name=c_char_p,
        max_rounds=c_uint64,
        share=c_double,
        timeout=c_double,
    )


coord_reducer = CFUNCTYPE(None, c_void_p, c_void_p, c_size_t, c_void_p)
coord_sync_function = CFUNCTYPE(c_int, c_void_p, POINTER(coord_sync), c_void_p)

# A letter for the result, then one for each parameter; v is void.
LETTERS: dict[str, Any] = dict(v=None, p=c_void_p, s=c_char_p, i=c_int, z=c_size_t, q=c_int64, u=c_uint64, d=c_double)
SIGNATURES = {
    "last_error": "s",
    "join": "ipp",
    "leave": "ip",
    "abort": "vps",
    "abort_job": "vps",
    "interrupt": "vp",
    "retire": "vp",
    "activity_begin": "vpi",
    "activity_end": "vpi",
    "rank": "ip",
    "size": "ip",
    "job_id": "up",
    "split": "ipip",
    "subgroup": "ippip",
    "set_reducer": "ippzp",
    "barrier": "ip",
    "allreduce": "ipppzii",
    "broadcast": "ippzii",
    "allgather": "ipppzi",
    "allgatherv": "ippppi",
    "reduce_scatter": "ipppzii",
    "reduce_scatterv": "ippppii",
    "run": "ipp",
    "start": "ippp",
    "test": "ip",
    "wait": "ipp",
    "average": "ippzid",
    "split_count": "ip",
    "is_recoverable": "ip",
    "reader_open": "ipp",
    "reader_open_split": "ipip",
    "reader_next": "ippp",
    "reader_batch": "ippzp",
    "reader_rows": "ipzp",
    "reader_schema": "ipp",
    "reader_position": "ipzp",
    "reader_consumed": "ipp",
    "reader_batch_origin": "ipzppp",
    "reader_rewind": "ip",
    "reader_origin": "ipppp",
    "reader_header": "ippp",
    "reader_range": "ipzppp",
    "reader_close": "vp",
    "schedule_begin": "ipiduppp",
    "schedule_row": "ip",
    "schedule_window": "ipq",
    "schedule_rows": "ipu",
    "schedule_end": "ip",
    "commit": "ippz",
    "recover": "ippz",
    "recover_view": "ippp",
    "set_once": "ipspppp",
    "elect": "ipsip",
    "latch_add": "ipsi",
    "latch_wait": "ipsud",
    "dense_ids": "ipsppzpp",
    "rounds": "ipppp",
    "dataset_open": "ipp",
    "dataset_append": "ipp",
    "dataset_finish": "ipp",
    "dataset_close": "vp",
    "lightgbm_attach": "ippp",
    "lightgbm_detach": "i",
}

# The extension module asks for the library by its soname, and so gets this copy.
lib = ctypes.CDLL(str(Path(__file__).with_name("libcoordclient.so")))
for _name, _signature in SIGNATURES.items():
    _function = getattr(lib, f"coord_{_name}")
    _function.restype, *_parameters = (LETTERS[letter] for letter in _signature)
    _function.argtypes = _parameters

free = ctypes.CDLL(None).free
free.restype, free.argtypes = None, [c_void_p]


def check(status: int) -> bool:
    """Raises for an error; False means COORD_END."""
    if status > 1:
        message = lib.coord_last_error().decode(errors="replace")
        raise Retired(message) if status == Code.RETIRED else Error(message, status)
    return not status


def text(value: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise ValueError(f"{value!r} contains a NUL")
    return encoded


def integer(value: int, name: str, low: int = -(2**31), high: int = 2**31 - 1) -> int:
    """ctypes would silently wrap a number that does not fit."""
    if not low <= (number := operator.index(value)) <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {number}")
    return number


def memory(address: int | None, size: int, owner: object = None) -> memoryview:
    """A view of the library's bytes, which keeps `owner` alive."""
    if not address or not size:
        return memoryview(bytearray())
    block = (ctypes.c_ubyte * size).from_address(address)
    vars(block)["owner"] = owner
    return memoryview(block).cast("B")


def copy_bytes(address: int | None, size: int) -> bytes:
    return ctypes.string_at(address or 0, size) if size < 2**31 else bytes(memory(address, size))
