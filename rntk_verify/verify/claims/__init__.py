"""Declaring claims and their inputs, and finding them in files."""
