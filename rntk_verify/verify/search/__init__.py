"""From a claim to its verdict: drawing cases, evaluating them, confirming violations."""
