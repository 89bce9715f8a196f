# One of the three models that teach en-de-student.yaml. Train it with the seeds 0, 1 and 2, into fast-0, fast-1 and fast-2.
data:
  train: {source: multi30k/tok/train.lc.norm.tok.en, target: multi30k/tok/train.lc.norm.tok.de}
  valid: {source: multi30k/tok/val.lc.norm.tok.en, target: multi30k/tok/val.lc.norm.tok.de}
  test:
    source: multi30k/tok/test_2016_flickr.lc.norm.tok.en
    target: multi30k/tok/test_2016_flickr.lc.norm.tok.de
  drop_overlap: true # as when its figures were measured; remove this for other data
tokenizer: {kind: bpe, vocab_size: 4000}
model:
  preset: transformer-tiny
  encoder: {layers: 4, positions: rotary, rms_norm: true, bias: false}
  decoder: {layers: 2, positions: rotary, rms_norm: true, bias: false}
  dropout: 0.15
train:
  steps: 3400
  batch_tokens: 4096
  accumulate: 2 # the same update, from parts that fit a CPU's cache
  precision: bfloat16 # on a CPU with no instructions for it, set float32
  optimizer: muon
  learning_rate: 0.012
  warmup_steps: 100
  weight_decay: 0.1
  label_smoothing: 0.2
  validate_every: 425
  checkpoint_every: 250
decode: {beam_size: 5, alpha: 1.0, beam_rule: transformers, transformers_stop: full, max_length: 200}
score: {tokenize: none}
