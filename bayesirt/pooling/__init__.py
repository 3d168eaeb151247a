"""From many fits to one answer: the mixture, model error, variance components and comparisons."""
