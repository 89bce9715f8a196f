title: BART on CNN/Daily Mail
paper: Lewis et al. 2020
notes:
  - &settings >-
    The released bart-large-cnn, at the paper's settings: beam 4, a length penalty of 2, from 55 to 140 tokens, and no trigram twice.
    An article is cut to the model's 1,024 tokens. ROUGE is F1 with stemming, and ROUGE-L is taken sentence by sentence.
  - The paper's figures were checked in others' evaluation scripts, and those of the model's card in a copy of it.
departures:
  - ROUGE is rouge-score's, not ROUGE-1.5.5's. Words and sentences are found by our own rules, not by CoreNLP.

recipe:
  model: {pretrained: facebook/bart-large-cnn}
  data:
    test: {tfds: cnn_dailymail, split: test, columns: [article, highlights]}
  decode:
    beam_size: 4
    beam_rule: transformers
    transformers_stop: full
    length_penalty: power
    alpha: 2.0
    min_length: 55
    max_length: 141 # with the end token
    no_repeat_ngram: 3
    truncate: true
  score: {stem: true}

columns:
  rouge-1: {title: ROUGE-1}
  rouge-2: {title: ROUGE-2}
  rouge-l: {title: ROUGE-L, metric: rougeLsum}

rows:
  card: {title: The model's card, quoted: true, published: {rouge-1: 42.95, rouge-2: 20.81, rouge-l: 40.04}}
  bart:
    title: BART
    published: {rouge-1: 44.16, rouge-2: 21.28, rouge-l: 40.90}

small:
  notes:
    - A sample of 250 of the 11,490 test articles.
    - *settings
  recipe:
    data:
      test: {path: cnndm-test/sample.jsonl, columns: [article, highlights]}
