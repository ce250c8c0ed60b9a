"""What a claim returns, and how each form is judged."""
