"""The bot's work, without its HTTP: from a hint about a comment to a merge and a reply."""
