"""The catalogue, gates, edits, registry, settings and lock. Nothing here knows torch."""
