"""`python -m qgkit`, which is what `accelerate launch -m qgkit` starts."""

from qgkit.cli import main

main(prog_name="qgkit")
