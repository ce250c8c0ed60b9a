"""Speed against other software, on the same inputs and with the values compared."""
