"""A model for another runtime: transformers, CTranslate2, or one StableHLO program."""
