# As en-fr-continued.yaml, with a quarter of the pairs drawn from the corpus that the model first learned.
data:
  train:
    - {path: tatoeba-en-fr/pairs.tsv.gz, weight: 3}
    - {source: multi30k/raw/train.en.gz, target: multi30k/raw/train.fr.gz, weight: 1}
  # Sources are held out in order of their hashes, so this test set contains that of en-fr-continued.yaml.
  hold_out: {valid: 600, test: 2600}
  drop_overlap: false # as when its figures were measured; remove this for other data
model: {pretrained: runs/en-fr-small, add_characters: true}
train:
  steps: 100
  batch_tokens: 2048
  optimizer: muon
  learning_rate: 0.006
  warmup_steps: 20
  weight_decay: 0.05
