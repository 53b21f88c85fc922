"""Files that are replaced whole or not at all. csrc/sdk/runner/draft.h follows the same rules for ``npu-run``.

A draft is locked while its writer lives. One with no lock was left by a killed process, and the next writer in that
folder removes it.
"""

import contextlib
import errno
import fcntl
import os
import re
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path

_DRAFT = re.compile(r"\.npu-[0-9a-f]{32}\.draft")


@contextlib.contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Makes an OSError name ``path``."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def remove_abandoned(folder: Path) -> None:
    with contextlib.suppress(OSError):
        for name in filter(_DRAFT.fullmatch, os.listdir(folder)):
            with contextlib.suppress(OSError):
                descriptor = os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.unlink(folder / name)
                finally:
                    os.close(descriptor)


@contextlib.contextmanager
def _new_draft(folder: Path, mode: int) -> Iterator[Path]:
    while True:
        draft = folder / f".npu-{uuid.uuid4().hex}.draft"
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            with contextlib.suppress(OSError):  # Where there are no locks, nobody can take it for abandoned either.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if draft.exists():  # Another writer may have removed it before it was locked.
                yield draft
                return
        finally:
            os.close(descriptor)
            draft.unlink(missing_ok=True)


def _copy_access(old: Path, draft: Path) -> None:
    """Nobody gains access. If the group cannot be kept, the draft's own group gets none."""
    status = old.stat()
    with contextlib.suppress(OSError):
        os.chown(draft, -1, status.st_gid)
        os.chown(draft, status.st_uid, -1)
    access_list = "system.posix_acl_access"
    with contextlib.suppress(OSError):
        os.removexattr(draft, access_list)  # The folder's default.
    with contextlib.suppress(OSError):
        os.setxattr(draft, access_list, os.getxattr(old, access_list))
    with contextlib.suppress(PermissionError):  # Some file systems have no modes. The draft then stays private.
        draft.chmod(status.st_mode & (0o777 if draft.stat().st_gid == status.st_gid else 0o707))


@contextlib.contextmanager
def becoming(target: Path) -> Iterator[Path]:
    """Gives an empty draft to write, which takes the name and the permissions of ``target`` if the block ends well."""
    remove_abandoned(target.parent)
    with _new_draft(target.parent, 0o600 if target.exists() else 0o666) as draft:
        yield draft
        if target.exists():
            _copy_access(target, draft)
        draft.replace(target)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raises now what ``replacing`` would raise after the work, as far as that is known without writing."""
    target = Path(os.path.realpath(path))
    with naming(path):
        if target.is_dir() or os.fspath(path).endswith(os.sep):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if os.path.isfile(path) or not os.path.exists(path):
            with _new_draft(target.parent, 0o600):
                pass


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """``becoming``, for a path that a user gave. A link is followed, and a terminal or a pipe is its own draft."""
    with naming(path):
        is_special = False
        with contextlib.suppress(FileNotFoundError):
            is_special = not stat.S_ISREG(os.stat(path).st_mode)
        with contextlib.nullcontext(Path(path)) if is_special else becoming(Path(os.path.realpath(path))) as draft:
            yield draft
