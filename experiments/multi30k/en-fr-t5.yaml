# Fine-tunes all of t5-small on a few thousand pairs of Multi30k. en-fr-t5-lora.yaml is compared with it.
data:
  train: {source: multi30k/raw/train.en.gz, target: multi30k/raw/train.fr.gz}
  valid: {source: multi30k/raw/val.en.gz, target: multi30k/raw/val.fr.gz}
  test: {source: multi30k/raw/test_2016_flickr.en.gz, target: multi30k/raw/test_2016_flickr.fr.gz}
  drop_overlap: false # as when its figures were measured; remove this for other data
model: {pretrained: google-t5/t5-small, add_characters: false}
train:
  steps: 120
  batch_tokens: 512
  learning_rate: 0.0005
  warmup_steps: 10
decode: {prefix: "translate English to French: ", beam_size: 4, precision: int8}
