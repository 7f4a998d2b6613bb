"""What a variant is booted on: QEMU here or over SSH, or the other machine itself."""
