"""The papers' results as claims. [RN] is arXiv 2305.18506, and [ODE] is arXiv 2006.11421."""
