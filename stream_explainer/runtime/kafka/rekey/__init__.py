"""The topic that `rekey` partitions by node: its messages, writer and reader."""
