"""Finds what is wrong: in a log, or on this machine."""
