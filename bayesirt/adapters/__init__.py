"""Each use of another library's internals, so that its next version breaks one small file and one test."""
