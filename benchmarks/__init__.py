"""Speed, always as a ratio to a peer in the same run. Run each as `python -m benchmarks.NAME`."""
