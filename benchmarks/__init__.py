"""pinmerge beside its peers, all on loopback: `python -m benchmarks --help`.

A case is a module here, named in `__main__.py`. Its docstring gives the method, and it has:

    async def measure(run)       yields a `Row` for each figure, and asserts that the work was done
    async def slow_peers(run)    optional: times peers that mostly sleep, for `run.slow_peers`
    new_loop                     optional: makes the event loop for `measure`

Cases run one at a time, each in an empty folder. All slow peers run together, before the first.
"""
