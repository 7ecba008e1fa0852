"""The PyTorch programs that this project is measured against."""
