"""PyTorch over coordinatord. docs/pytorch.md is the manual."""
