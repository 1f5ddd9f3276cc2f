"""What the cluster waits share, and the judges that are too long for their wait's own file."""
