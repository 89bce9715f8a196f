title: Search errors of T5-Small
paper: Stahlberg and Byrne 2019, Table 1
notes:
  - &ranking Every search ranks by log-probability alone, with no length penalty.
  - The published figures were checked in copies of the table, and not in the paper itself.
departures:
  - The paper's model is a Transformer trained on WMT15, and its test set is newstest2015. Ours are the released t5-small and newstest2014.
  - Exact search has a budget. Search errors are counted among the sentences that it proves.

recipe:
  model: {pretrained: google-t5/t5-small}
  data:
    test: {source: wmt-newstest/newstest2014.en-de.en, target: wmt-newstest/newstest2014.en-de.de}
  decode: {prefix: "translate English to German: ", beam_rule: default, length_penalty: none}

columns:
  bleu: {title: BLEU}
  ratio: {title: Length ratio}
  errors: {title: Search errors (%)}
  empty: {title: Empty (%)}
  score: {title: Model score}
  proved: {title: Proved (%)}

baseline: greedy
rows:
  their-greedy: {title: Greedy, quoted: true, published: {bleu: 29.3, ratio: 1.02, errors: 73.6, empty: 0.0}}
  their-beam: {title: Beam 10, quoted: true, published: {bleu: 30.3, ratio: 1.00, errors: 57.7, empty: 0.0}}
  their-exact: {title: Exact, quoted: true, published: {bleu: 2.1, ratio: 0.06, errors: 0.0, empty: 51.8}}
  greedy: {title: Greedy, skip: [proved], recipe: {decode: {strategy: greedy}}}
  beam: {title: Beam search, skip: [proved], sweep: {decode.beam_size: [2, 4, 10, 30, 100]}}
  exact: {title: Exact, recipe: {decode: {strategy: exact, budget: 200000}}}

plots:
  bleu: {y: bleu, x: decode.beam_size}
  errors: {y: errors, x: decode.beam_size}

small:
  notes:
    - The released t5-small, on the first 500 captions of Multi30k's test2016, English to German.
    - *ranking
  recipe:
    data:
      test: {source: multi30k/raw/test_2016_flickr.en.gz, target: multi30k/raw/test_2016_flickr.de.gz}
    test_pairs: 500
  rows:
    beam: {sweep: {decode.beam_size: [2, 4, 10, 20]}}
    exact: {recipe: {decode: {strategy: exact, budget: 20000}}}
