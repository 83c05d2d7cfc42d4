"""Consumer group membership, sharding and checkpoints."""
