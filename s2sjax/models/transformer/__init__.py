"""The Transformer (Vaswani et al. 2017), with the variations that T5, BART and Marian need."""
