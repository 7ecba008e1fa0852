"""Using a trained model: embeddings, timelines and search."""
