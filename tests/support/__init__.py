"""Real servers, processes and browsers, for the tests, the chaos runs and the benchmarks."""
