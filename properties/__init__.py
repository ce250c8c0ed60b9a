"""The built-in claims: a folder for each paper, and the laws that hold for any kernel or model."""
