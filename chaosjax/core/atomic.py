"""Write a file whole or not at all."""

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .checks import ChaosError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` when the block ends without an error.

    As with writing in place, a symbolic link leads to the file, and the file keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    with _draft(target, path) as draft:
        if target.exists() and not target.is_file():  # A pipe or a device must stay what it is.
            with target.open("wb") as file:
                yield file
            return
        with draft.open("xb") as file:
            if target.exists():
                _inherit(target, draft)
            yield file
            _flush(file)
        draft.replace(target)


def create(path: Path, contents: bytes) -> bool:
    """Write a new file and return `True`, or return `False` if the file exists by then."""
    with _draft(path, path) as draft:
        with draft.open("xb") as file:
            file.write(contents)
            _flush(file)
        try:
            os.link(draft, path)
        except FileExistsError:
            return False
        except OSError:  # The file system has no links, so the name is claimed first.
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                return False
            draft.replace(path)
    return True


@contextlib.contextmanager
def _draft(target: Path, shown: Path) -> Iterator[Path]:
    """A temporary path beside `target`, removed afterwards. Errors name the path `shown`."""
    draft = target.parent / f".{uuid.uuid4().hex}.part"
    try:
        yield draft
    except OSError as error:
        raise ChaosError(f"Cannot write {shown}: {error.strerror}.") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _inherit(old: Path, new: Path) -> None:
    """Give the new file the owner and the permissions of the old one, which must be writable."""
    if not os.access(old, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    status = old.stat()
    for owner in (status.st_uid, -1):  # Only root may give a file away, but anyone to their group.
        with contextlib.suppress(OSError, AttributeError):
            os.chown(new, owner, status.st_gid)
    shutil.copymode(old, new)


def _flush(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
