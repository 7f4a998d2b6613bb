"""What a machine can measure, what would disturb it, and the cure for each."""
