"""One client for each system that a wait can observe."""
