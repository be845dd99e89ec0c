"""Ensembles of ODEs and SDEs, written as plain Python functions."""

from dynflow.systems.simulation import System, describe_catalogue, simulate

__all__ = ["System", "describe_catalogue", "simulate"]
