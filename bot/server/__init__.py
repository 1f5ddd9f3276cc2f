"""The bot's HTTP side."""
