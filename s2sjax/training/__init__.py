"""Loss, optimiser, step and loop. `job.train` is the way in."""
