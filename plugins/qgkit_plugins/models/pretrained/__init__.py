"""Fine-tuned Hugging Face models."""
