"""From a Debian mirror to an ext4 image, without root and without Debian's own tools."""
