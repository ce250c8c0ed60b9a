"""Classical results, each with a subtly false twin as its control. They run on request."""
