"""GPU and host readings. Taken in the kernel, so they outlive a hung child."""
