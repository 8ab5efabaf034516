"""A module for each way of playing an episode."""
