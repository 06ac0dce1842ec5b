"""Public labelled sets: where they live, their terms, and how each is read."""
