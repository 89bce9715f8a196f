# A student of t5-small for `s2sjax distill`, with the layers of en-de-fast.yaml, on raw cased text.
data:
  train: {source: multi30k/raw/train.en.gz, target: multi30k/raw/train.de.gz}
  valid: {source: multi30k/raw/val.en.gz, target: multi30k/raw/val.de.gz}
  test: {source: multi30k/raw/test_2016_flickr.en.gz, target: multi30k/raw/test_2016_flickr.de.gz}
  drop_overlap: true # as when its figures were measured; remove this for other data
tokenizer: {kind: bpe, vocab_size: 4000}
model:
  preset: transformer-tiny
  encoder: {layers: 4, positions: rotary, rms_norm: true, bias: false}
  decoder: {layers: 2, positions: rotary, rms_norm: true, bias: false}
  dropout: 0.05
train:
  steps: 1000
  batch_tokens: 4096
  accumulate: 2
  precision: bfloat16 # on a CPU with no instructions for it, set float32
  optimizer: muon
  learning_rate: 0.016
  warmup_steps: 50
  weight_decay: 0.1
  validate_every: 1000
decode: {strategy: greedy}
