"""Claims, the search for counterexamples, verdicts and reports."""
