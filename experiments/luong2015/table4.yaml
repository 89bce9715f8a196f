title: Kinds of attention
paper: Luong, Pham and Manning 2015, Table 4
like: table1.yaml
notes:
  - WMT14 English to German, with a reversed source, dropout and input feeding. A local window has 21 words.
  - The paper gives local-m with the dot score no BLEU, and a perplexity above 7.0.

recipe:
  model: {encoder: {reverse: true}, decoder: {attention: luong}, dropout: 0.2}
  train: {steps: 420000, halve_after: 280000}

columns:
  perplexity: {title: Perplexity, metric: perplexity}
  bleu: {title: BLEU}
  replaced:
    title: BLEU, unknown words replaced
    recipe:
      decode: {replace_unknown: true}

baseline: global-location
rows:
  global-location:
    title: global, location
    recipe:
      model: {decoder: {score: location, window: global}}
    published: {perplexity: 6.4, bleu: 18.1, replaced: 19.3}
  global-dot:
    title: global, dot
    recipe:
      model: {decoder: {score: dot, window: global}}
    published: {perplexity: 6.1, bleu: 18.6, replaced: 20.5}
  global-general:
    title: global, general
    recipe:
      model: {decoder: {score: general, window: global}}
    published: {perplexity: 6.1, bleu: 17.3, replaced: 19.1}
  local-m-dot:
    title: local-m, dot
    recipe:
      model: {decoder: {score: dot, window: monotonic}}
  local-m-general:
    title: local-m, general
    recipe:
      model: {decoder: {score: general, window: monotonic}}
    published: {perplexity: 6.2, bleu: 18.6, replaced: 20.4}
  local-p-dot:
    title: local-p, dot
    recipe:
      model: {decoder: {score: dot, window: predictive}}
    published: {perplexity: 6.6, bleu: 18.0, replaced: 19.6}
  local-p-general:
    title: local-p, general
    recipe:
      model: {decoder: {score: general, window: predictive}}
    published: {perplexity: 5.9, bleu: 19.0, replaced: 20.9}

small:
  notes:
    - Multi30k, English to German, as lower-case Moses tokens, scored on test2016. Each LSTM has one layer of 160 cells.
    - A local window has 7 words.
  recipe: {train: {}}
