"""New tasks from a repository whose tests pass: by injecting bugs, or by mining its commits."""
