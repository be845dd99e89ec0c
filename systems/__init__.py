"""Ensembles of ODEs and SDEs, written as plain Python functions."""

from dynflow.systems.catalogue import describe_catalogue
from dynflow.systems.simulation import simulate
from dynflow.systems.system import System

__all__ = ["System", "describe_catalogue", "simulate"]
