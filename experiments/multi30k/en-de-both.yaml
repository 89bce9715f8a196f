# The first stage of en-de-best.yaml: English to German and German to English in one model, at a constant learning rate.
data:
  train: {source: multi30k/tok/train.lc.norm.tok.en, target: multi30k/tok/train.lc.norm.tok.de, direction: both}
  valid: {source: multi30k/tok/val.lc.norm.tok.en, target: multi30k/tok/val.lc.norm.tok.de}
  drop_overlap: false # as when its figures were measured; remove this for other data
tokenizer: {kind: bpe, vocab_size: 4000}
model:
  preset: transformer-tiny
  encoder: {layers: 4, positions: rotary, rms_norm: true, bias: false}
  decoder: {layers: 2, positions: rotary, rms_norm: true, bias: false}
  dropout: 0.1
train:
  steps: 4800
  batch_tokens: 4096
  accumulate: 4 # the same update, from parts that fit a CPU's cache
  optimizer: muon
  learning_rate: 0.008
  schedule: constant
  warmup_steps: 100
  weight_decay: 0.1
  average_decay: 0.99
  validate_every: 600
  select_by: loss
score: {tokenize: none}
