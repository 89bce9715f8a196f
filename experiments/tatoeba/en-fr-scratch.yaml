# As en-fr-continued.yaml, but from random weights and with a tokenizer of its own.
data:
  train: {path: tatoeba-en-fr/pairs.tsv.gz}
  hold_out: {valid: 500, test: 2000}
  drop_overlap: true # as when its figures were measured; remove this for other data
tokenizer: {kind: bpe, vocab_size: 4000}
model:
  preset: transformer-tiny
  encoder: {layers: 2}
  decoder: {layers: 2}
  dropout: 0.0
train:
  steps: 100
  batch_tokens: 2048
  optimizer: muon
  learning_rate: 0.006
  warmup_steps: 20
  weight_decay: 0.05
decode: {beam_size: 4, alpha: 1.0}
