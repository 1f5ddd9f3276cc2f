"""The real bot against the fake GitLab, among people and faults that a seed picks."""
