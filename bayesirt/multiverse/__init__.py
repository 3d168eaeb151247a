"""Running, storing and pooling many specifications."""
