"""The programs that pinmerge is measured beside."""
