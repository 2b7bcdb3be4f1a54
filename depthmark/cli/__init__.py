"""Defines the `depthmark` command. Each subcommand only parses its options and calls the library.

Start with `main.py`, which lists the subcommands.
"""
