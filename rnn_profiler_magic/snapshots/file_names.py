"""The names of the snapshots in a run's folder."""

KERAS = "snapshot.weights.h5"
LIGHTNING = "snapshot.ckpt"
TORCH = "snapshot.pt"  # the user loads this one, since its loop cannot be entered again


def of_loop(digest: str) -> str:
    return f"snapshot.loop-{digest}.zip"
