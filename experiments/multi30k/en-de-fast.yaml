# Multi30k English to German in under a quarter of the time of Wu et al. 2021's recipe, on their data, with their search
# and their scoring.
data:
  train: {source: multi30k/tok/train.lc.norm.tok.en, target: multi30k/tok/train.lc.norm.tok.de}
  valid: {source: multi30k/tok/val.lc.norm.tok.en, target: multi30k/tok/val.lc.norm.tok.de}
  test:
    source: multi30k/tok/test_2016_flickr.lc.norm.tok.en
    target: multi30k/tok/test_2016_flickr.lc.norm.tok.de
  drop_overlap: true # as when its figures were measured; remove this for other data
tokenizer: {kind: bpe, vocab_size: 7000}
model:
  preset: transformer-tiny
  encoder: {layers: 4, positions: rotary, rms_norm: true, bias: false}
  decoder: {layers: 2, positions: rotary, rms_norm: true, bias: false}
  dropout: 0.1
train:
  steps: 2190
  batch_tokens: 4096
  accumulate: 4 # the same update, from parts that fit a CPU's cache
  optimizer: muon
  learning_rate: 0.01
  warmup_steps: 100
  decay_from: 1100
  weight_decay: 0.1
  average_decay: 0.99
  rdrop: 1
  rdrop_from: 1650
  validate_every: 300
  select_by: loss
decode: {beam_size: 5, alpha: 1.0, beam_rule: transformers, transformers_stop: full, max_length: 200}
score: {tokenize: none}
