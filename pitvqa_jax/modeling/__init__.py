"""The paper's network, its adapters, its loss and greedy generation."""
