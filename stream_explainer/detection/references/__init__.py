"""Detection with no training: each node is scored against its peers, its devices and its own history."""
