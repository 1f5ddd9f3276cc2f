"""Outgoing webhooks: who subscribes, what is said, and how it gets there."""
