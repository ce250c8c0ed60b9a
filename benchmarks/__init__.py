"""Speed tracking: asv suites, comparisons with peers, and stored results."""
