"""Runs a training job on a TPU through gcloud, or writes it out for GKE or Slurm."""
