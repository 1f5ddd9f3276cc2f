"""What coding agents meet: asking the bot, remote waits, MCP, the guard and the poll count."""
