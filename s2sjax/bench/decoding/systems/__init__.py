"""The engines that a benchmark can run. Each is imported only in its own process."""
