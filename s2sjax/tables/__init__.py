"""Papers' tables, from a YAML file each to figures beside the published ones."""
