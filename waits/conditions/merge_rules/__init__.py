"""What the GitLab waits and the merge gate share: how a merge request is read and judged."""
