"""Small traces with the structure that a GPU's have. For use in a kernel that has TensorFlow."""

from rnn_profiler_magic.frameworks.tensorflow.op_session import space_type


def trace(kernels, errors=()):
    """Each kernel is (stream, start, duration, stats), in microseconds."""
    space = space_type()(errors=errors)
    plane, lines, ids = space.planes.add(name="/device:GPU:0"), {}, {}
    plane.event_metadata[1].id, plane.event_metadata[1].name = 1, "kernel"
    for stream, start, duration, stats in kernels:
        if stream not in lines:
            lines[stream] = plane.lines.add(id=stream, name=f"Stream #{stream}(Compute)")
        event = lines[stream].events.add(
            metadata_id=1, offset_ps=start * 10**6, duration_ps=duration * 10**6
        )
        for name, value in stats.items():
            number = ids.setdefault(name, len(ids) + 1)
            plane.stat_metadata[number].id, plane.stat_metadata[number].name = number, name
            event.stats.add(metadata_id=number, str_value=value)
    return space.SerializeToString()


def under_xla(name):
    return {"tf_op": "XlaModule:", "hlo_op": "fusion", "name": name}
