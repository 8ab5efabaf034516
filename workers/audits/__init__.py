"""The small test that should come before trusting a task. `auditor` runs the checks; `twins` finds split leaks."""
