# Sentence compression by attention alone: pointer.yaml without the pointer.
data:
  train: {path: sentence-compression/train.tsv.gz}
  valid: {path: sentence-compression/valid.tsv}
  test: {path: sentence-compression/test.tsv}
  max_length: 100
  drop_overlap: false # as when its figures were measured; remove this for other data
tokenizer: {kind: word, vocab_size: 2000}
model:
  preset: lstm-attention
  decoder: {score: additive}
  dropout: 0.3
  pointer: false
train:
  steps: 900
  batch_tokens: 2048
  learning_rate: 0.003
  warmup_steps: 50
  label_smoothing: 0.0
  validate_every: 300
  select_by: rougeL
decode: {beam_size: 4, alpha: 1.0}
score: {metrics: [rouge, repetition]}
