"""What is known of the place: walls, cells and blind spots, from a site file or a map."""
