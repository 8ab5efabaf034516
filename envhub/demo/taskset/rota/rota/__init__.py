"""Shifts and working days."""
