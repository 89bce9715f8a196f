"""T5, BART and Marian checkpoints in the Hugging Face format, in and out, with no PyTorch."""
