"""Printing text that others wrote."""


def printable(line: str) -> str:
    """A name or a message must not be able to move the cursor, or forge a row."""
    return "".join(each if each.isprintable() else "\ufffd" for each in line)
