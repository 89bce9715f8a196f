title: Text-only Transformers on Multi30k
paper: Wu, Kong, Bi, Li and Kao 2021, Table 1
notes:
  - BLEU is of lower-case Moses tokens, with no further tokenising. It is not comparable with cased sacreBLEU.
  - The recipe and 41.02 are from the authors' repository, LividWo/Revisit-MMT. The COCO test sets are left out.
  - The published parameters are for German. French has 168 fewer pieces, which gives Tiny 21,504 fewer parameters.
departures:
  - The pieces are SentencePiece's BPE, not subword-nmt's. There are as many, and the text has 1 to 2% more of them.
  - An epoch has about as many updates, but each packs pairs of all lengths where fairseq sorts them by length.
  - Early stopping watches the validation loss without label smoothing.
  - The sinusoids are Vaswani's, counted from 0, and the decoder starts from a token of its own.
  - The repository has no command for Small or Base, so their learning rate is our guess.

recipe:
  data: {drop_overlap: false} # the corpus's own split, whole, as papers use it
  tokenizer: {kind: bpe}
  model:
    width: 128
    encoder: {layers: 4, heads: 4, feedforward: 256, norm: post}
    decoder: {layers: 4, heads: 4, feedforward: 256, norm: post}
    dropout: 0.3
  train:
    seed: 1
    steps: 8000
    batch_tokens: 7200 # packed; the paper's 8,192 count padding
    accumulate: 4 # the same update, from parts that fit a CPU's cache
    learning_rate: 0.005
    schedule: inverse-sqrt
    warmup_steps: 2000
    betas: [0.9, 0.98]
    epsilon: 1.0e-8
    clip_norm: 25
    label_smoothing: 0.1
    select_by: loss
    patience: 10
    keep_checkpoints: 10
  checkpoint: last:10
  # fairseq's search: a sentence stops once 5 outputs have ended, and they are ranked by mean log-probability.
  decode: {beam_size: 5, alpha: 1.0, beam_rule: transformers, transformers_stop: full, max_length: 200}
  score: {tokenize: none}

columns:
  de-2016:
    title: BLEU, en-de, test2016
    recipe:
      data:
        train: &de-train {source: multi30k/tok/train.lc.norm.tok.en, target: multi30k/tok/train.lc.norm.tok.de}
        valid: &de-valid {source: multi30k/tok/val.lc.norm.tok.en, target: multi30k/tok/val.lc.norm.tok.de}
        test:
          source: multi30k/tok/test_2016_flickr.lc.norm.tok.en
          target: multi30k/tok/test_2016_flickr.lc.norm.tok.de
      tokenizer: &de-pieces {vocab_size: 9712}
      train: &de-epoch {checkpoint_every: 62, validate_every: 62}
  de-2017:
    title: BLEU, en-de, test2017
    recipe:
      data:
        train: *de-train
        valid: *de-valid
        test:
          source: multi30k/tok/test_2017_flickr.lc.norm.tok.en
          target: multi30k/tok/test_2017_flickr.lc.norm.tok.de
      tokenizer: *de-pieces
      train: *de-epoch
  fr-2016:
    title: BLEU, en-fr, test2016
    recipe:
      data:
        train: &fr-train {source: multi30k/tok/train.lc.norm.tok.en, target: multi30k/tok/train.lc.norm.tok.fr}
        valid: &fr-valid {source: multi30k/tok/val.lc.norm.tok.en, target: multi30k/tok/val.lc.norm.tok.fr}
        test:
          source: multi30k/tok/test_2016_flickr.lc.norm.tok.en
          target: multi30k/tok/test_2016_flickr.lc.norm.tok.fr
      tokenizer: &fr-pieces {vocab_size: 9544}
      train: &fr-epoch {checkpoint_every: 73, validate_every: 73}
  fr-2017:
    title: BLEU, en-fr, test2017
    recipe:
      data:
        train: *fr-train
        valid: *fr-valid
        test:
          source: multi30k/tok/test_2017_flickr.lc.norm.tok.en
          target: multi30k/tok/test_2017_flickr.lc.norm.tok.fr
      tokenizer: *fr-pieces
      train: *fr-epoch

baseline: tiny
rows:
  tiny:
    title: Transformer-Tiny
    parameters: 2568192
    published: {de-2016: 41.02}
    unchecked: {de-2017: 33.36, fr-2016: 61.80, fr-2017: 53.46}
  small:
    title: Transformer-Small
    parameters: 36515840
    recipe:
      model: {width: 512, encoder: {layers: 6, feedforward: 1024}, decoder: {layers: 6, feedforward: 1024}}
      train: {learning_rate: 0.0005}
    unchecked: {de-2016: 39.68, de-2017: 32.99, fr-2016: 61.31, fr-2017: 53.85}
  base:
    title: Transformer-Base
    like: small
    parameters: 49111040
    recipe:
      model: {encoder: {heads: 8, feedforward: 2048}, decoder: {heads: 8, feedforward: 2048}}
    unchecked: {de-2016: 38.33, de-2017: 31.36, fr-2016: 60.60, fr-2017: 53.16}

small:
  notes:
    - Half the layers, 4,000 pieces and three epochs of English to German. BLEU is of lower-case Moses tokens.
  recipe:
    model: {encoder: {layers: 2, norm: post}, decoder: {layers: 2, norm: post}, dropout: 0.1}
    train: {steps: 750, optimizer: muon, learning_rate: 0.006, warmup_steps: 100, select_by: loss}
    checkpoint: last:2
  columns:
    de-2016:
      recipe: &small {tokenizer: {vocab_size: 4000}, train: {checkpoint_every: 50, validate_every: 750}}
    de-2017: {recipe: *small}
    fr-2016: null
    fr-2017: null
  rows:
    tiny: {title: Half of Transformer-Tiny}
    small: null
    base: null
