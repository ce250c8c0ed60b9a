"""[ODE]: Choromanski et al., An Ode to an ODE, arXiv 2006.11421."""
