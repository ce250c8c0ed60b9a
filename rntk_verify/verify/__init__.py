"""The engine: claims, evidence, the search for counterexamples, verdicts and reports."""
