"""Planning, running, storing and reading a multiverse, of scalings or of trends."""
