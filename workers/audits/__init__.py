"""The small test to run before trusting a task. `auditor` runs the checks; `twins` finds split leaks."""
