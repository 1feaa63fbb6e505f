"""What runs in a worker: the claim, the run and the background writer."""
