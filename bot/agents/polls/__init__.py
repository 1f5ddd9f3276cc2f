"""Counts what waiting costs in agents' transcripts, with the guard's rules."""
