# Continues a Multi30k model on Tatoeba. First train multi30k/en-fr-small.yaml with --out runs/en-fr-small.
data:
  train: {path: tatoeba-en-fr/pairs.tsv.gz}
  hold_out: {valid: 500, test: 2000}
  drop_overlap: false # as when its figures were measured; remove this for other data
model: {pretrained: runs/en-fr-small, add_characters: true}
train:
  steps: 100
  batch_tokens: 2048
  optimizer: muon
  learning_rate: 0.006
  warmup_steps: 20
  weight_decay: 0.05
