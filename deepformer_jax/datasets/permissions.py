"""Owner-only permissions for copies of subject data, regardless of the umask."""

import logging
import os
import stat
from collections.abc import Iterable
from pathlib import Path

logger = logging.getLogger(__name__)


def restrict_to_owner(paths: Iterable[Path]) -> None:
    """Set mode 0700 on directories and 0600 on files. Skip symlinks and other users' paths."""
    failures = []
    for path in paths:
        try:
            status = path.lstat()
            mode = 0o700 if stat.S_ISDIR(status.st_mode) else 0o600
            is_owned = status.st_uid == os.geteuid() and not stat.S_ISLNK(status.st_mode)
            if is_owned and stat.S_IMODE(status.st_mode) != mode:
                path.chmod(mode)
        except FileNotFoundError:  # a concurrent build has renamed it
            continue
        except OSError as error:  # a read-only mount, or a file system without modes
            failures.append(error)
    if failures:
        logger.warning("Other users may be able to read the data; chmod failed: %s", failures[0])


def create_private_directory(directory: Path) -> None:
    """Create `directory` with mode 0700. Its parents get the default mode."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    restrict_to_owner([directory])


def restrict_build(version_directory: Path) -> None:
    """Restrict the build at CACHE/DATASET/DIGEST/VERSION to its owner, but not CACHE itself.

    DATASET is restricted too, which covers earlier builds, unless another user has a build in it.
    """
    digest_directory = version_directory.parent
    dataset_directory = digest_directory.parent
    is_shared = any(path.lstat().st_uid != os.geteuid() for path in dataset_directory.glob("*"))
    parents = [digest_directory] if is_shared else [dataset_directory, digest_directory]
    restrict_to_owner([*parents, *digest_directory.rglob("*")])
