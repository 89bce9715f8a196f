# pointer.yaml with coverage, switched on late as See et al. 2017 do.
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
  pointer: true
  coverage: true
train:
  steps: 900
  batch_tokens: 2048
  learning_rate: 0.003
  warmup_steps: 50
  label_smoothing: 0.0
  coverage_from: 600
  validate_every: 300
  select_by: rougeL
decode: {beam_size: 4, alpha: 1.0}
score: {metrics: [rouge, repetition]}
