"""`nlos watch`: a live view and an event log of a camera, a stream or a recording."""
