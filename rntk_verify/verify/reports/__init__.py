"""What a run leaves behind: JSON, counterexamples, pages, and the table on the terminal."""
