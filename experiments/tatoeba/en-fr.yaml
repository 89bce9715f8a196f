# Tatoeba English to French. Many sentences have several translations, so the split is by English sentence.
data:
  train: {path: tatoeba-en-fr/pairs.tsv.gz}
  hold_out: {valid: 1000, test: 2000}
  drop_overlap: true # as when its figures were measured; remove this for other data
tokenizer: {kind: bpe, vocab_size: 5000}
model:
  preset: transformer-tiny
  encoder: {layers: 3}
  decoder: {layers: 3}
  dropout: 0.0
train:
  steps: 1500
  batch_tokens: 2048
  optimizer: muon
  learning_rate: 0.006
  warmup_steps: 100
  weight_decay: 0.05
  validate_every: 750
decode: {beam_size: 4, alpha: 1.0}
