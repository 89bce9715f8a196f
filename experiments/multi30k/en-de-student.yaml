# A student for `s2sjax distill`. It begins as one run of en-de-teacher.yaml, and learns to write by greedy search what an
# ensemble of three such runs finds with a beam.
data:
  train: {source: multi30k/tok/train.lc.norm.tok.en, target: multi30k/tok/train.lc.norm.tok.de}
  valid: {source: multi30k/tok/val.lc.norm.tok.en, target: multi30k/tok/val.lc.norm.tok.de}
  test:
    source: multi30k/tok/test_2016_flickr.lc.norm.tok.en
    target: multi30k/tok/test_2016_flickr.lc.norm.tok.de
  drop_overlap: true # as when its figures were measured; remove this for other data
model:
  pretrained: fast-1 # a run folder
  dropout: 0.1
train:
  steps: 400
  batch_tokens: 4096
  accumulate: 2
  precision: bfloat16 # on a CPU with no instructions for it, set float32
  optimizer: muon
  learning_rate: 0.003
  warmup_steps: 20
  weight_decay: 0.1
  label_smoothing: 0.2
  validate_every: 200
decode: {strategy: greedy}
score: {tokenize: none}
