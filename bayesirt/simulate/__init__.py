"""Built-in simulated studies."""
