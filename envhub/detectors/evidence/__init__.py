"""What an agent did, worked out once for all detectors."""
