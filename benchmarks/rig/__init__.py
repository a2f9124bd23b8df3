"""What the latency, soak and kill benchmarks share: processes, an upstream and growing histories."""
