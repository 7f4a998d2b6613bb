"""What people see: the commands, the pages and the demo. They parse and print."""
