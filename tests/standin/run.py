"""Runs a command on the stand-in, built for the Python that runs this."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from standin.build import FRAMEWORKS, Unavailable
from standin.control import Standin


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=NUMBER")
    parser.add_argument("--fail", nargs=3, metavar=("FUNCTION", "NTH", "STATUS"))
    parser.add_argument("--folder", help="keep the call log and the settings here")
    parser.add_argument("framework", choices=FRAMEWORKS)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.command:
        parser.error("there is no command to run")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            settings = dict(each.split("=") for each in options.set)
            standin = Standin(os.path.abspath(options.folder or scratch), options.framework)
            standin.set(**settings)
        except (Unavailable, TypeError, ValueError) as error:
            parser.error(str(error))
        if options.fail:
            standin.fail(*options.fail)
        status = subprocess.run(options.command, env={**os.environ, **standin.environ}).returncode
    return status if status >= 0 else 128 - status  # as a shell reports a signal


if __name__ == "__main__":
    sys.exit(main())
