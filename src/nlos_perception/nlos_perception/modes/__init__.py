"""What the stages are in each of the three modes: with no model, with sites and with a map."""
