"""A strict scripted provider for tests and benchmarks."""
