"""What jobs share, each made once: kernels, guest images and diffs."""
