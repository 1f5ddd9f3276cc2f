"""What GitLab stores and how it changes. Nothing here knows HTTP."""
