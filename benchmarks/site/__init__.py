"""The Django site that serves taskevents and its peers."""
