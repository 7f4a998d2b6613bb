"""What the database knows, as commands, pages and notifications show it."""
