"""Cloud TPUs: what a config needs of one, and running it there."""
