"""PyTorch network definitions, one module per architecture family."""
