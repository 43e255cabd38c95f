"""Save a controller as data alone, and load it without running any code from the file."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np
from jaxtyping import PyTree

from ..core.atomic import replacing
from ..core.checks import ChaosError, as_path
from ..core.precision import in_float64
from ..core.records import KINDS
from ..rollout.controller import Controller, as_controller
from ..systems.system import System, as_system
from . import format1, format2
from .contents import Record, UsersObject, UsersSystem
from .folders import stored_table
from .given import Likes, given_system, require_stored_models

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2
_READERS = {1: format1.migrated, 2: format2.decoded}


@in_float64
def save(path: str | Path, controller: Controller) -> None:
    """Write a controller to one `.npz` file, which is replaced only once it is complete.

    Your own code is never saved. A controller that runs your system, or a flow, asks for that
    system at `load`; one that holds a function or a class of yours asks for that.

    Args:
        path: The file.
        controller: Any of the library's, or an instance of your own subclass of `cx.Controller`.

    Raises:
        ChaosError: If the file cannot be written. An older one is then left as it was.
    """
    as_controller(controller)
    if not isinstance(controller, eqx.Module):
        raise ChaosError("Only an Equinox module can be saved: subclass cx.Controller.")
    target = as_path("path", path)
    code, arrays = format2.encoded(controller)
    header = json.dumps({"chaosjax_format": FORMAT, "controller": code})
    with replacing(target) as file:
        np.savez_compressed(
            file, allow_pickle=False, header=np.frombuffer(header.encode(), np.uint8), **arrays
        )


@in_float64
def load(
    path: str | Path, system: System | None = None, like: object = None
) -> "Controller | pd.DataFrame":
    """Open a file that `save` wrote, or a sweep's folder, from this release or an earlier one.

    Args:
        path: The file or the folder.
        system: The model, for a controller that runs one of yours. It must be the same.
        like: The function or module of yours that the controller holds, or a list if it holds
            several. A module's numbers are replaced by the saved ones.

    Returns:
        The controller or, for a folder, the table of the cells that are done, with their numbers
        as its index. A folder of format 1 does not hold the axes' values or the key, so those
        columns are missing until it is resumed.

    Raises:
        ChaosError: If the file is damaged or from a later release, or `system` or `like` is
            missing or is not the one that was saved.
    """
    system = None if system is None else as_system(system)
    if (file := as_path("path", path)).is_dir():
        return stored_table(file)
    (version, code, arrays), likes = _opened(file), Likes(like)

    def build(value: PyTree) -> PyTree:
        match value:
            case list() | tuple():
                return type(value)(map(build, value))
            case dict():
                return {key: build(item) for key, item in value.items()}
            case Record(name, arguments, version):
                if name not in KINDS or version > KINDS[name].version:
                    raise ChaosError(
                        f"{file} holds a {name!r} of version {version}, which this release does "
                        "not know: upgrade chaosjax."
                    )
                return KINDS[name].build(build(arguments), version)
            case UsersSystem():
                return given_system(system, value)
            case UsersObject():
                return likes.restored(value, build(value.parts))
        return value

    try:
        controller = build(_READERS[version](code, arrays))
    except (KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise ChaosError(
            f"{file} is damaged: its header does not fit its contents ({error!r:.60})."
        ) from None
    if system is not None:
        require_stored_models(controller, system)
    return controller


def _opened(path: Path) -> tuple[int, PyTree, dict[str, np.ndarray]]:
    """The file's format, the controller's value in its header, and its arrays."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            version = int(header["chaosjax_format"])
            code, arrays = (header["controller"], dict(archive)) if version <= FORMAT else (0, {})
    except OSError as error:
        raise ChaosError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise ChaosError(f"{path} is truncated or damaged, or is no .npz file.") from None
    except (KeyError, ValueError, TypeError):
        raise ChaosError(f"{path} is not a controller saved by chaosjax.") from None
    if version > FORMAT:
        raise ChaosError(
            f"{path} is format {version}, and this release reads up to {FORMAT}: upgrade chaosjax."
        )
    return version, code, arrays
