"""Puts `Kernel` edits in torch's dispatcher. docs/architecture.md has the way that a call takes."""
