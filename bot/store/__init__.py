"""What the bot remembers: tables, their migrations, and the thread that talks to them."""
