"""Simulators of ODEs and SDEs."""
