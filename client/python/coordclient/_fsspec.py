"""Lists and reads objects with fsspec. Importing this needs no fsspec."""

import asyncio
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ._library import Code, Error

VERSION_KEYS = "generation", "ETag", "etag", "mtime", "modificationTime", "LastModified", "last_modified", "modify"
ATTEMPTS = 5  # at a reply that breaks off
PART_BYTES = 1 << 20  # a reply is passed on in parts, so that no second copy of a range is held
CHANGED = "it has changed since it was listed"
SECRET_NAME = re.compile("secret|token|password|key|credential|connection_string", re.IGNORECASE)
SHORTEST_SECRET = 8  # a shorter value is a setting, and would match ordinary words

Write = Callable[[bytes], object]  # takes the next part of a range

_lock = threading.Lock()
_shared: dict[str, Any] = {}  # asynchronous file systems, by scheme and host


class Entry(NamedTuple):
    name: str  # empty for the file that was itself listed
    version: str
    size: int
    is_directory: bool


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _shared.clear()


os.register_at_fork(after_in_child=_forget_after_fork)


def _locate(url: str) -> tuple[Any, str]:
    """Other file systems may not be thread-safe, and fsspec makes one of those for each thread."""
    host = "/".join(url.split("/")[:3])
    with _lock:
        if host in _shared:
            return _shared[host], _shared[host]._strip_protocol(url)
        import fsspec

        system, path = fsspec.core.url_to_fs(url)
        if system.async_impl and "::" not in url:
            _shared[host] = system
        return system, path


def _speaks(system: Any, scheme: str) -> bool:
    return scheme in ([system.protocol] if isinstance(system.protocol, str) else system.protocol)


def _version(facts: Mapping[str, Any]) -> str:
    return next((str(facts[key]).strip('"') for key in VERSION_KEYS if facts.get(key)), "")


# ---- Errors ----


def _secrets(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) >= SHORTEST_SECRET and SECRET_NAME.search(str(name)):
            yield value


def _without_secrets(message: str) -> str:
    import fsspec

    for secret in sorted({*_secrets(os.environ), *_secrets(fsspec.config.conf)}, key=len, reverse=True):
        message = message.replace(secret, "***")
    message = re.sub(r"(https?://)[^/\s]*@", r"\1***@", message)
    return re.sub(r"(https?://[^\s?]*\?)[^\s'\"]+", r"\1***", message)


def _s3_code(error: BaseException) -> str:
    """s3fs turns S3's errors into Python's, and keeps the original as the cause."""
    for each in error, error.__cause__, error.__context__:
        if isinstance(response := getattr(each, "response", None), dict):
            return str(response.get("Error", {}).get("Code", ""))
    return ""


def _explain(error: Exception) -> str:
    if isinstance(error, ImportError):
        missing = error.name or getattr(error.__cause__, "name", None)
        if missing:
            return f"the Python package {missing.split('.')[0]} is missing; install it with pip"
        return f"a Python package is missing: {error}"
    code = _s3_code(error)
    if code in ("PreconditionFailed", "412", "InvalidRange"):
        return f"{CHANGED}: it has another version tag"
    cause = _without_secrets(f"{code or type(error).__name__}: {error}")
    return f"{cause} (check the credentials that fsspec has)" if isinstance(error, PermissionError) else cause


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise Error(_explain(error), Code.INPUT) from None


# ---- Listing ----


def _entries(path: str, listed: list[dict[str, Any]]) -> Iterator[Entry]:
    for facts in listed:
        name, is_directory = facts["name"], facts["type"] == "directory"
        if name.strip("/") != path.strip("/"):
            name = name.rstrip("/").rpartition("/")[2]
        elif not name.endswith("/") and not is_directory:
            name = ""
        elif name.endswith("/") and (is_directory or facts["size"]):
            raise Error("it holds an object whose key has two slashes in a row, or ends in one; rename it", Code.INPUT)
        else:
            continue  # the directory itself, or the empty object that marks it
        if not is_directory and facts["size"] is None:
            raise Error(f"the store does not tell the size of {name or 'it'}", Code.INPUT)
        yield Entry(name, _version(facts), facts["size"] or 0, is_directory)


def list_entries(url: str) -> list[Entry] | None:
    """None if there is no such path."""
    with _explained():
        system, path = _locate(url)
        system.invalidate_cache(path)
        try:
            # Over HTTP, `ls` would download a file and search it for links.
            listed = [system.info(path)] if _speaks(system, "http") else system.ls(path, detail=True)
        except FileNotFoundError as error:
            if _s3_code(error) == "NoSuchBucket":
                raise
            return None
        finally:
            system.invalidate_cache(path)
        return list(_entries(path, listed))


# ---- Reading ----


async def _get_from_s3(system: Any, path: str, version: str, size: int, begin: int, end: int, write: Write) -> None:
    """One conditional request, which s3fs's cat_file cannot make. s3fs retries it until the reply's head has come."""
    from s3fs.core import S3_RETRYABLE_ERRORS

    bucket, key = path.split("/", 1)
    request = {"Bucket": bucket, "Key": key, **system.req_kw}
    if version:
        request["IfMatch"] = f'"{version}"'
    attempts = 0
    while begin < end:
        reply = await system._call_s3("get_object", Range=f"bytes={begin}-{end - 1}", **request)
        try:
            whole = reply.get("ContentRange", "").partition("/")[2]
            _check({"ETag": reply.get("ETag"), "size": int(whole) if whole.isdigit() else size}, version, size)
            _check_length(reply.get("ContentLength", end - begin), end - begin)
            while part := await reply["Body"].read(PART_BYTES):
                write(part)
                begin += len(part)
            return
        except S3_RETRYABLE_ERRORS:
            if (attempts := attempts + 1) == ATTEMPTS:
                raise
        finally:
            reply["Body"].close()
        await asyncio.sleep(0.1 * 2**attempts)


def _check_length(given: int, asked: int) -> None:
    if not 0 < given <= asked:
        raise Error(f"the store gave {given} bytes for a range of {asked}", Code.INPUT)


def _check(facts: Mapping[str, Any], version: str, size: int) -> None:
    if facts["size"] != size:
        raise Error(f"{CHANGED}: it has {facts['size']} bytes, not {size}", Code.INPUT)
    if version and _version(facts) not in ("", version):
        raise Error(f"{CHANGED}: it has another version tag", Code.INPUT)


def _get(system: Any, path: str, version: str, size: int, begin: int, end: int, write: Write) -> None:
    if _speaks(system, "s3"):
        from fsspec.asyn import sync

        sync(system.loop, _get_from_s3, system, path, version, size, begin, end, write)
        return
    data = system.cat_file(path, start=begin, end=end)
    system.invalidate_cache(path)
    _check(system.info(path), version, size)  # afterwards, so that it vouches for the bytes
    write(bytes(data))


def read_range(url: str, version: str, size: int, begin: int, end: int, write: Write) -> None:
    """Writes exactly these bytes of an object, which must still have this version and size. Any thread may call it."""

    def write_checked(part: bytes) -> None:
        nonlocal begin
        _check_length(len(part), end - begin)
        write(part)
        begin += len(part)

    with _explained():
        system, path = _locate(url)
        while (asked_from := begin) < end:
            try:
                _get(system, path, version, size, begin, end, write_checked)
            except FileNotFoundError as error:
                raise Error(f"{CHANGED}: it is gone ({_explain(error)})", Code.INPUT) from None
            _check_length(begin - asked_from, end - asked_from)
