"""Training and export. PyTorch is imported here and nowhere else."""
