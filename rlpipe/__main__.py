"""Runs the command as `python -m rlpipe`."""

from rlpipe.cli.main import main

if __name__ == "__main__":
    main()
