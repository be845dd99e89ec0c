"""Surrogates of trajectories: reading, windows, scaling, fitting and evaluation."""
