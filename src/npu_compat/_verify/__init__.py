"""Runs reproducers, each in a process of its own."""
