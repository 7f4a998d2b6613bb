"""Other ways to place the same code. A fix moves all that follows it, and that alone can show in a benchmark."""

# Functions that start at a cache line, or at a decoder's window, keep their place in it whatever moves before them.
LAYOUTS = {"align-64": "-falign-functions=64", "align-32": "-falign-functions=32"}
