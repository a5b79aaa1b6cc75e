"""Runs the command as `python -m rlpipe`."""

import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]  # the current folder, whose files would shadow libraries, and so run when results are read

    from rlpipe.cli.main import main

    main()
