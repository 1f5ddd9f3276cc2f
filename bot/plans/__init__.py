"""Plans: named lists of waits, which take a merge on to applied, rolled out and healthy."""
