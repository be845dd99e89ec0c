"""Learning p(x | cond) by flow and divergence matching. Imports nothing else of dynflow."""
