"""Copied into sandboxes, where it runs on the task's own Python: 3.8 or later, standard library only."""
