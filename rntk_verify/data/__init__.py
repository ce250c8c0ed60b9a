"""Points, targets and file readers."""
