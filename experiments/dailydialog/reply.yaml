# DailyDialog, from an utterance to its reply. A sixth of the test pairs are in train too, and are dropped there.
data:
  train: {path: dailydialog/train.tsv.gz}
  valid: {path: dailydialog/valid.tsv}
  test: {path: dailydialog/test.tsv}
  drop_overlap: true
  max_length: 64
tokenizer: {kind: bpe, vocab_size: 4000}
model:
  preset: transformer-tiny
  encoder: {layers: 2}
  decoder: {layers: 3}
  dropout: 0.1
train:
  steps: 1400
  batch_tokens: 2048
  optimizer: muon
  learning_rate: 0.006
  warmup_steps: 100
  weight_decay: 0.05
  label_smoothing: 0.0 # it would flatten the distribution that replies are sampled from
  validate_every: 700
  select_by: loss
decode: {top_p: 0.9, max_length: 64}
score: {metrics: [bleu, distinct, repetition]}
