title: The Transformer on WMT14
paper: Vaswani et al. 2017, Table 2
like: table3.yaml
notes:
  - BLEU on newstest2014, from the mean of the last 5 checkpoints, or of the last 20 for the big model.
  - The paper's first version, and its section 6.1, give 41.0 for the big model on English to French.
  - >-
    BLEU is that of the authors' get_ende_bleu.sh, on Moses tokens with compounds split. It is not comparable with sacreBLEU.
    The script is for German, and French is scored here in the same way, by Moses's rules for French.

columns:
  en-de:
    title: BLEU, en-de
    recipe:
      data:
        test: {tfds: wmt14_translate/de-en, split: test, columns: [en, de]}
  en-fr:
    title: BLEU, en-fr
    recipe:
      data:
        train: {tfds: wmt14_translate/fr-en, split: train, columns: [en, fr]}
        valid: {tfds: wmt14_translate/fr-en, split: validation, columns: [en, fr]}
        test: {tfds: wmt14_translate/fr-en, split: test, columns: [en, fr]}
      tokenizer: {vocab_size: 32000}
      score: {target_language: fr}

baseline: base
rows:
  gnmt: {title: GNMT + RL, quoted: true, published: {en-de: 24.6, en-fr: 39.92}}
  convs2s: {title: ConvS2S, quoted: true, published: {en-de: 25.16, en-fr: 40.46}}
  moe: {title: MoE, quoted: true, published: {en-de: 26.03, en-fr: 40.56}}
  base:
    title: Transformer, base
    parameters: 65000000
    recipe: {checkpoint: "last:5"}
    published: {en-de: 27.3, en-fr: 38.1}
  big:
    title: Transformer, big
    parameters: 213000000
    recipe:
      model: {preset: transformer-big}
      train: {steps: 300000, learning_rate: 4.941e-4, checkpoint_every: 600, keep_checkpoints: 20}
      checkpoint: last:20
    cells:
      en-fr: {model: {dropout: 0.1}}
    published: {en-de: 28.4, en-fr: 41.8}

small:
  notes:
    - Multi30k's test2016, from the mean of the last 3 checkpoints. Each model has 3 + 3 layers and makes 500 updates.
    - BLEU is sacreBLEU's, with the intl tokenizer, and not the paper's.
  columns:
    en-de:
      recipe:
        data:
          test: {source: multi30k/raw/test_2016_flickr.en.gz, target: multi30k/raw/test_2016_flickr.de.gz}
    en-fr:
      recipe:
        data:
          train: {source: multi30k/raw/train.en.gz, target: multi30k/raw/train.fr.gz}
          test: {source: multi30k/raw/test_2016_flickr.en.gz, target: multi30k/raw/test_2016_flickr.fr.gz}
        tokenizer: {}
        score: null
  rows:
    base: {title: d_model 96, recipe: {checkpoint: "last:3"}}
    big:
      title: d_model 128
      recipe:
        model: {width: 128, encoder: &wide {heads: 16, feedforward: 512}, decoder: *wide}
        train: {}
        checkpoint: last:3
