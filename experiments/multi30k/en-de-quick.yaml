# Multi30k English to German, from raw cased text to a scored test2016, in minutes on two cores.
data:
  train: {source: multi30k/raw/train.en.gz, target: multi30k/raw/train.de.gz}
  valid: {source: multi30k/raw/val.en.gz, target: multi30k/raw/val.de.gz}
  test: {source: multi30k/raw/test_2016_flickr.en.gz, target: multi30k/raw/test_2016_flickr.de.gz}
  drop_overlap: true # as when its figures were measured; remove this for other data
tokenizer: {kind: bpe, vocab_size: 5000}
model:
  preset: transformer-tiny
  encoder: {layers: 3}
  decoder: {layers: 3}
  dropout: 0.1
train:
  steps: 1500
  batch_tokens: 2048
  optimizer: muon
  learning_rate: 0.006
  warmup_steps: 100
  weight_decay: 0.05
  validate_every: 500
decode: {beam_size: 4, alpha: 1.0}
