"""Who may use the files beside a database: exactly those who may use the database."""

import errno
import os
import stat
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cohortcast.errors import UserError

if TYPE_CHECKING:
    from filelock import BaseFileLock

_ACL = "system.posix_acl_access"
_ACL_HEADER, _ACL_ENTRY = 4, struct.Struct("<HHI")


def share(path: Path, like: Path) -> None:
    """Give a file or folder the group, mode and access list of another, and its owner where we may.

    Only an owner can change these, so what belongs to a colleague stays as it is.
    """
    if sys.platform == "win32" or not like.exists():
        return
    model, own = like.stat(), path.lstat()
    if stat.S_ISLNK(own.st_mode) or os.geteuid() not in (0, own.st_uid):
        return
    mode, is_folder = model.st_mode & 0o777, stat.S_ISDIR(own.st_mode)
    if own.st_gid != model.st_gid:
        try:
            os.chown(path, -1, model.st_gid)
        except OSError:
            # Our own group would get the lab's rights, which matters unless everyone has those.
            if mode >> 3 & 7 != mode & 7:
                raise UserError(
                    f"{like} belongs to the group {model.st_gid}, which you are not in, so a change would shut its "
                    "members out. Join that group, or give the file one of yours with chgrp."
                ) from None
    _copy_access_list(like, path, is_folder=is_folder)
    if is_folder:
        # Whoever may read may enter, and what is made inside takes the group.
        mode |= (mode & 0o444) >> 2 | stat.S_IRWXU | stat.S_ISGID
    # Some file systems have one mode for all their files, and only root may give a file away.
    with suppress(PermissionError):
        path.chmod(mode)
    if own.st_uid != model.st_uid:
        with suppress(OSError):
            os.chown(path, model.st_uid, -1)


def create(path: Path, like: Path) -> None:
    """Make an empty file that is at no moment open to more people than `like` is."""
    path.touch(0o600 if like.exists() else 0o666, exist_ok=False)
    share(path, like)


def write_text(path: Path, text: str, like: Path) -> None:
    """Write a file anew, so that it does not matter whose the last one was."""
    path.unlink(missing_ok=True)
    create(path, like)
    path.write_text(text, encoding="utf-8")


def make_folder(path: Path, like: Path) -> None:
    """Make a folder for those who may use `like`, or bring an existing one into line."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    share(path, like)


def lock_at(path: Path, like: Path) -> "BaseFileLock":
    """A lock that everyone who may write `like` can take."""
    from filelock import FileLock

    # A colleague's file that shuts us out cannot be mended, but it can be replaced.
    if path.exists() and not os.access(path, os.R_OK | os.W_OK):
        path.unlink(missing_ok=True)
    try:
        create(path, like)
    except FileExistsError:
        share(path, like)
    return FileLock(path, mode=stat.S_IMODE(path.stat().st_mode))


def _copy_access_list(source: Path, target: Path, *, is_folder: bool) -> None:
    """Under an access list the mode's group bits are only a ceiling, so the mode alone would say something else."""
    if sys.platform != "linux":
        return
    try:
        acl = os.getxattr(source, _ACL)
    except OSError as error:
        # The target may have inherited one from its folder.
        if error.errno == errno.ENODATA:
            with suppress(OSError):
                os.removexattr(target, _ACL)
        return
    if is_folder:
        entries = _ACL_ENTRY.iter_unpack(acl[_ACL_HEADER:])
        acl = acl[:_ACL_HEADER] + b"".join(_ACL_ENTRY.pack(tag, may | may >> 2, who) for tag, may, who in entries)
    os.setxattr(target, _ACL, acl)
