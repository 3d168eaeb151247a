"""The parts of the hierarchical model. Each adds some terms, and declares their role."""
