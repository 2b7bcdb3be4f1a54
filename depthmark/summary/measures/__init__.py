"""Measures a take: its movement, its eyes, its rhythm and its shape, with one module for each.

Read `by_event.py` first. It cuts the take into its events, and gathers the figures of each.
"""
