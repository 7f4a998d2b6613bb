"""What every group may use: errors, settings, files, the store and hosts."""
