"""ODEtoODE: its orthogonal flow, policies, evolution strategies, environments and constants."""
