"""From a Debian mirror to an ext4 image, without root."""
