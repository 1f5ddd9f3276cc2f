"""The merge gate and its server. The supported interface is the `pinmerge` command."""

__all__: list[str] = []
