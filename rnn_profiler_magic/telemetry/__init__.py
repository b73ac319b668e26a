"""Takes readings of the GPU and the host. It runs in the kernel, so it outlives a hung child."""
