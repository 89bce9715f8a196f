"""Plans a job for GPUs or TPUs, and launches it on Cloud TPU, GKE or Slurm."""
