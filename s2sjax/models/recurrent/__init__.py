"""GRU and LSTM encoders and decoders."""
