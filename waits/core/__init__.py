"""The engine that every wait and the merge run on, and the words it speaks."""
