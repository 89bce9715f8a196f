"""Ways to spread one pure step function over devices."""
