"""Finding a node's GPUs, as their driver describes them."""
