"""What only a run on GPUs meets. Each test here runs on the simulated GPU and, marked `gpu`, on a real one."""
