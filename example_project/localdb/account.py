"""Whom the server runs as: the caller, or `nobody` for root, whom PostgreSQL refuses."""

import os
import pwd
import stat
from pathlib import Path
from typing import Any

from example_project.localdb.errors import LocalDatabaseError


def is_root() -> bool:
    return os.geteuid() == 0


def process_options() -> dict[str, Any]:
    """The arguments that make `subprocess` run a program as the server's account."""
    if not is_root():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def claim_directory(directory: Path) -> None:
    """Create or reuse a folder that only the caller and the server's account can enter."""
    try:
        directory.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise LocalDatabaseError(f"Cannot create {directory}: {error.strerror}.") from error
    found = directory.lstat()
    # The name may be predictable, and in a folder where anyone can write.
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise LocalDatabaseError(f"{directory} exists and is not a folder that you own.")
    if is_root():
        os.chown(directory, -1, pwd.getpwnam("nobody").pw_gid)
    directory.chmod(0o710 if is_root() else 0o700)


def create_server_directory(directory: Path) -> None:
    directory.mkdir(mode=0o700, exist_ok=True)
    if is_root():
        nobody = pwd.getpwnam("nobody")
        os.chown(directory, nobody.pw_uid, nobody.pw_gid)
