"""The Transformer (Vaswani et al. 2017), with the variations that pretrained models need."""
