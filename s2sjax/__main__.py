"""`python -m s2sjax`."""

from s2sjax.cli.main import main

main()
