"""What the database holds, and the only ways to open it."""
