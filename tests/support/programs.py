"""Finding the system programs that tests need."""

import glob
import os
import shutil


class MissingProgram(Exception):
    """Skips the test that raises it, or fails it under CI=true."""


def find_program(*names, package):
    """Return the path of the first of `names` that is installed; `package` is its Debian package."""
    # Debian keeps servers off an ordinary user's PATH.
    postgresql = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", *postgresql])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    raise MissingProgram(f"{names[0]} is not installed: apt-get install {package}")
