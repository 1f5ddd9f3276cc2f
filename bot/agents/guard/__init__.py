"""A hook that refuses an agent's polling and unpinned merges, and names the better command.

It starts before each of the agent's commands, so it has three bare Python starts to spend.
That rules out `typing`, `dataclasses`, `argparse`, `urllib` and all of `waits`, and what only a
refusal needs is imported when there is one.
"""
