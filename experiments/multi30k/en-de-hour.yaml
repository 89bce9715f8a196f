# Multi30k English to German within an hour on two cores, on the data and with the scoring of Wu et al. 2021.
data:
  train: {source: multi30k/tok/train.lc.norm.tok.en, target: multi30k/tok/train.lc.norm.tok.de}
  valid: {source: multi30k/tok/val.lc.norm.tok.en, target: multi30k/tok/val.lc.norm.tok.de}
  test:
    source: multi30k/tok/test_2016_flickr.lc.norm.tok.en
    target: multi30k/tok/test_2016_flickr.lc.norm.tok.de
  drop_overlap: true # as when its figures were measured; remove this for other data
tokenizer: {kind: bpe, vocab_size: 6000}
model:
  preset: transformer-tiny
  dropout: 0.25
train:
  steps: 3600
  batch_tokens: 4096
  accumulate: 2 # the same update, from parts that fit a CPU's cache
  optimizer: muon
  learning_rate: 0.006
  warmup_steps: 150
  weight_decay: 0.1
  validate_every: 400
decode: {beam_size: 5, alpha: 1.0}
score: {tokenize: none}
