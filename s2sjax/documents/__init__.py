"""Text to text, around the generator: sentences, markup, spelling, terms and word alignments."""
