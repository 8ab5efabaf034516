"""Typed values that everything shares. Nothing here knows of Django."""
