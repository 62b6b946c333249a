"""The camera model, rigid transforms and ray casting."""
