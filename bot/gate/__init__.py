"""The pinned merge: what is read, how it is judged, and the one call that follows."""
