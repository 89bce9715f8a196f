# One model for Multi30k English to German and to French. It is en-de-small.yaml with twice the steps, half of
# them for each language, and a larger vocabulary.
data:
  train:
    - {source: multi30k/raw/train.en.gz, target: multi30k/raw/train.de.gz, tag: "<2de>"}
    - {source: multi30k/raw/train.en.gz, target: multi30k/raw/train.fr.gz, tag: "<2fr>"}
  valid:
    - {source: multi30k/raw/val.en.gz, target: multi30k/raw/val.de.gz, tag: "<2de>"}
    - {source: multi30k/raw/val.en.gz, target: multi30k/raw/val.fr.gz, tag: "<2fr>"}
  test:
    - {source: multi30k/raw/test_2016_flickr.en.gz, target: multi30k/raw/test_2016_flickr.de.gz, tag: "<2de>"}
    - {source: multi30k/raw/test_2016_flickr.en.gz, target: multi30k/raw/test_2016_flickr.fr.gz, tag: "<2fr>"}
  drop_overlap: false # as when its figures were measured; remove this for other data
tokenizer: {kind: bpe, vocab_size: 6000}
model:
  preset: transformer-tiny
  encoder: {layers: 2}
  decoder: {layers: 2}
  dropout: 0.0
train:
  steps: 1600
  batch_tokens: 2048
  optimizer: muon
  learning_rate: 0.006
  warmup_steps: 100
  weight_decay: 0.05
  validate_every: 1600
decode: {beam_size: 4, alpha: 1.0}
