"""Lets `python -m depthmark` run the command line."""

from depthmark.cli.main import main

if __name__ == "__main__":
    main()
