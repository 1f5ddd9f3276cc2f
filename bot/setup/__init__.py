"""Setting a project up for the bot, and finding out what is wrong with that."""
