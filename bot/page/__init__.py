"""The operator's page. It only reads, and only from the store, so every replica can show it."""
