"""A model that reads one episode by a rubric. Nothing here knows Django."""
