"""A background process that cleans up after a cluster's last user, even one that was killed.

Each user holds a shared lock, which the kernel releases when the process ends.
The janitor waits for the exclusive one, and newcomers wait while it has it.
"""

import os
import sys
from fcntl import LOCK_EX, flock
from pathlib import Path

from example_project.localdb.cluster import Cluster


def main(chore: str, directory: str) -> None:
    cluster = Cluster(Path(directory))
    with cluster.users_lock_path.open() as lock:
        if os.fork():
            return  # the caller waits for this half only
        flock(lock, LOCK_EX)
        if chore == "stop":
            cluster.stop()
        elif cluster.directory.exists():
            cluster.destroy()


if __name__ == "__main__":
    main(*sys.argv[1:])
