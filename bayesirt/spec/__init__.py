"""Descriptions of analyses. Nothing here fits or compiles anything."""
