"""The one gate that all input passes, and the survey design."""
