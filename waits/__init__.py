"""Typed, read-only waits. The supported interface is the `pinmerge` command."""

__all__: list[str] = []
