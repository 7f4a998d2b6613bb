"""What a machine can measure, what would disturb it, and the remedy for each."""
