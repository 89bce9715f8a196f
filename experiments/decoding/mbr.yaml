title: Minimum Bayes risk against beam search
paper: Epsilon sampling for MBR, as in Freitag et al. 2023
like: ../stahlberg2019/multi30k.yaml
notes:
  - The model is that of multi30k/en-de-quick.yaml, and the test set is test2016.
  - &method >-
    MBR draws its samples at epsilon 0.02, and picks the one with the highest mean chrF against all of them, so the chrF column
    favours it. The beam's length penalty is chosen on the validation set.
departures:
  - Freitag et al. draw 1,024 samples from far larger models, so no figure of theirs stands here.

columns:
  chrf: {title: chrF}
  bleu: {title: BLEU}
  ratio: {title: Length ratio}
  score: {title: Model score}

baseline: beam
rows:
  greedy: {title: Greedy, recipe: {decode: {strategy: greedy}}}
  beam:
    title: Beam 4
    recipe: {decode: {beam_size: 4, length_penalty: power}}
    sweep: {decode.alpha: [0.6, 1.0, 1.4, 1.8, 2.2]}
    choose: chrf
  mbr:
    title: MBR
    recipe: {decode: {strategy: sample, epsilon: 0.02, mbr: true}}
    sweep: {decode.samples: [4, 16, 64, 256]}

plots:
  chrf: {y: chrf, x: decode.samples}
  bleu: {y: bleu, x: decode.samples}

small:
  paper: Freitag et al. 2023
  notes:
    - A Transformer of 2 + 2 layers and width 96 that makes 800 updates, on the first 500 captions of Multi30k's test2016.
    - *method
