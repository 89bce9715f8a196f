# Our best score from Multi30k's text alone, on the data and with the scoring of Wu et al. 2021.
# First train en-de-both.yaml with --out runs/en-de-both.
data:
  train: {source: multi30k/tok/train.lc.norm.tok.en, target: multi30k/tok/train.lc.norm.tok.de}
  valid: {source: multi30k/tok/val.lc.norm.tok.en, target: multi30k/tok/val.lc.norm.tok.de}
  test:
    source: multi30k/tok/test_2016_flickr.lc.norm.tok.en
    target: multi30k/tok/test_2016_flickr.lc.norm.tok.de
  drop_overlap: false # as when its figures were measured; remove this for other data
model: {pretrained: runs/en-de-both}
train:
  steps: 1200
  batch_tokens: 4096
  accumulate: 8 # the same update, from parts that fit a CPU's cache
  optimizer: muon
  learning_rate: 0.008
  schedule: linear
  warmup_steps: 20
  weight_decay: 0.1
  average_decay: 0.99
  rdrop: 1
  validate_every: 300
  select_by: loss
decode: {beam_size: 5, alpha: 1.0, beam_rule: transformers, transformers_stop: full, max_length: 200}
score: {tokenize: none}
