#!python
"""The `octavo` command of a wheel: becomes the program inside the package, without importing the package."""

import os
import signal
import sys
from importlib.machinery import PathFinder

package = PathFinder.find_spec("octavo", sys.path[1:])
if package is None or package.origin is None:
    sys.exit("error: the octavo package is not in this Python; install it again")
os.environ.setdefault("OCTAVO_PYTHON", sys.executable)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execv(os.path.join(os.path.dirname(package.origin), "bin", "octavo"), sys.argv)
