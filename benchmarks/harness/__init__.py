"""What the benchmarks run on: data, simulated patients, servers, the peers and Markdown tables."""
