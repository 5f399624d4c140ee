"""Other programs that the broker works with, run for real: Slurm, sshd, a browser, Prometheus."""
