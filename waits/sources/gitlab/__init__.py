"""Reading GitLab."""
