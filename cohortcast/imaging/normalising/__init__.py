"""From one raw scan to its map. Only this folder needs the `images` extra."""
